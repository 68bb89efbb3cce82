/**
 * The {@code bench wan} command, which runs {@code train} and {@code bench allreduce} for each cell
 * of a sweep over links and specs. It stores the results in a folder, and writes the CSV and HTML
 * reports.
 */
@NullMarked
package io.gradwire.experiments.bench.wan;

import org.jspecify.annotations.NullMarked;
