package io.gradwire.cli.internal.wan;

import com.google.gson.JsonArray;
import org.jspecify.annotations.Nullable;

/**
 * How a cell's latest attempt ended.
 *
 * @param results the objects that its command printed; none if it failed
 * @param seconds from the start of its workers to their end
 * @param finished an instant in ISO 8601
 */
record Outcome(
    JsonArray results, @Nullable String error, double seconds, String finished, Machine machine) {}
