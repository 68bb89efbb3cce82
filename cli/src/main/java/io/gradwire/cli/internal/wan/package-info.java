/**
 * The sweep behind {@code bench wan}: its cells, the folder that stores their results, and the CSV
 * and HTML reports. It may use the workloads, but does not parse flags or start processes.
 */
@NullMarked
package io.gradwire.cli.internal.wan;

import org.jspecify.annotations.NullMarked;
