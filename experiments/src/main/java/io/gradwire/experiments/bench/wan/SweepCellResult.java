package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonArray;
import org.jspecify.annotations.Nullable;

/**
 * The result of a cell's latest attempt.
 *
 * @param results the JSON objects that its command printed; empty if it failed
 * @param seconds the time from the workers' start to their exit
 * @param finished the end time, in ISO 8601
 */
record SweepCellResult(
    JsonArray results,
    @Nullable String error,
    double seconds,
    String finished,
    MachineInfo machine) {}
