package io.gradwire.experiments.bench.wan;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import de.siegmar.fastcsv.writer.CsvWriter;
import java.io.IOException;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** The CSV files of a sweep. Programs parse them, so new columns must go at the end. */
enum SweepCsvReport {
  TRAINING(
      "training.csv",
      SweepCell.TRAIN,
      "status,steps,measured_steps,step_ms,compute_ms,encode_ms,wire_ms,decode_ms,wait_ms,"
          + "bytes_per_step,bytes_total,ratio,test_accuracy,test_loss,parameters,seed,kernels,"
          + "full_spec,machine,jdk,version,finished,error"),
  CURVES("curves.csv", SweepCell.TRAIN, "step,seconds,bytes,test_accuracy,test_loss"),
  ALL_REDUCE(
      "allreduce.csv",
      SweepCell.ALL_REDUCE,
      "status,bytes,time_us,algbw_gbs,busbw_gbs,wire_bytes,full_spec,machine,jdk,version,finished,error");

  private static final String FIRST_COLUMNS = "name,link,mbit,rtt_ms,workers,spec,";

  /**
   * Matches text that a spreadsheet would evaluate as a formula. Quoting does not prevent that, but
   * a leading apostrophe does.
   */
  private static final Pattern FORMULA =
      Pattern.compile("(?U)\\s*[-=+@\\uFF0D\\uFF1D\\uFF0B\\uFF20]");

  private final String file;
  private final String kind;
  private final String header;

  SweepCsvReport(String file, String kind, String columns) {
    this.file = file;
    this.kind = kind;
    header = FIRST_COLUMNS + columns;
  }

  String file() {
    return file;
  }

  String render(List<SweepReportEntry> entries) {
    List<String> columns = List.of(header.split(","));
    StringWriter text = new StringWriter();
    try (CsvWriter csv = CsvWriter.builder().build(text)) {
      csv.writeRecord(columns);
      for (SweepReportEntry entry : entries) {
        if (entry.cell().kind().equals(kind)) {
          for (JsonObject row : rows(entry)) {
            csv.writeRecord(columns.stream().map(column -> field(row.get(column))).toList());
          }
        }
      }
    } catch (IOException e) {
      throw new AssertionError("a string does no I/O", e);
    }
    return text.toString();
  }

  private List<JsonObject> rows(SweepReportEntry entry) {
    List<JsonObject> rows = new ArrayList<>();
    for (JsonElement result : entry.results()) {
      JsonObject measurements = result.getAsJsonObject();
      for (JsonElement part :
          this == CURVES ? measurements.getAsJsonArray("curve") : List.of(result)) {
        JsonObject row = part.getAsJsonObject().deepCopy();
        row.add("full_spec", measurements.get("spec"));
        row.asMap().putAll(entry.asJson().asMap());
        rows.add(row);
      }
    }
    // A failed or pending cell still gets a row, to show that it is part of the sweep.
    return rows.isEmpty() && this != CURVES ? List.of(entry.asJson()) : rows;
  }

  private static String field(@Nullable JsonElement value) {
    if (value == null || value.isJsonNull()) {
      return "";
    } else if (value.getAsJsonPrimitive().isNumber()) {
      return value.getAsBigDecimal().stripTrailingZeros().toPlainString();
    }
    String text = value.getAsString();
    return FORMULA.matcher(text).lookingAt() ? "'" + text : text;
  }
}
