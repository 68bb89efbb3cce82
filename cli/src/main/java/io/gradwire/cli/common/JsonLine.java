package io.gradwire.cli.common;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonSerializer;
import java.util.LinkedHashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Builds a JSON object, possibly nested, that prints on one line. Non-finite numbers become null.
 */
public final class JsonLine {
  private static final Gson GSON =
      new GsonBuilder()
          .serializeNulls()
          .disableHtmlEscaping()
          .registerTypeAdapter(
              JsonLine.class,
              (JsonSerializer<JsonLine>) (line, type, context) -> context.serialize(line.fields))
          .create();

  private final Map<String, @Nullable Object> fields = new LinkedHashMap<>();

  public JsonLine put(String key, @Nullable Object value) {
    fields.put(key, value instanceof Double number && !Double.isFinite(number) ? null : value);
    return this;
  }

  @Override
  public String toString() {
    return GSON.toJson(fields);
  }
}
