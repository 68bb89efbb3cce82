package io.gradwire.cli.common;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import com.google.gson.JsonSerializer;
import org.jspecify.annotations.Nullable;

/**
 * Builds a JSON object that prints on one line. A record becomes an object whose keys are its
 * components' names in snake case, and a number that is not finite becomes null.
 */
public final class JsonLine {
  private static final JsonSerializer<Double> FINITE_OR_NULL =
      (number, type, context) ->
          Double.isFinite(number) ? new JsonPrimitive(number) : JsonNull.INSTANCE;

  private static final Gson GSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .serializeNulls()
          .registerTypeAdapter(Double.class, FINITE_OR_NULL)
          .registerTypeAdapter(double.class, FINITE_OR_NULL)
          .registerTypeAdapter(
              JsonLine.class, (JsonSerializer<JsonLine>) (line, type, context) -> line.fields)
          .create();

  private final JsonObject fields = new JsonObject();

  public JsonLine put(String key, @Nullable Object value) {
    fields.add(key, GSON.toJsonTree(value));
    return this;
  }

  /** Adds each component of a record. */
  public JsonLine putAll(Record values) {
    fields.asMap().putAll(GSON.toJsonTree(values).getAsJsonObject().asMap());
    return this;
  }

  public JsonObject asObject() {
    return fields.deepCopy();
  }

  @Override
  public String toString() {
    return fields.toString();
  }
}
