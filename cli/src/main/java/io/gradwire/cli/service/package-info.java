/**
 * The commands that listen on a port until they are stopped: {@code coordinator}, {@code server}
 * and {@code relay}. They only parse flags and start the service, which is in the library.
 */
@NullMarked
package io.gradwire.cli.service;

import org.jspecify.annotations.NullMarked;
