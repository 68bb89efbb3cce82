/**
 * {@code bench wan}: the cells of a sweep, the folder that keeps their outcomes, and the reports
 * made of those. It knows nothing of parsing flags or of starting processes.
 */
@NullMarked
package io.gradwire.cli.internal.wan;

import org.jspecify.annotations.NullMarked;
