package io.gradwire.experiments.bench.accuracy;

import static io.gradwire.cli.common.FlagChecks.badInput;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonParseException;
import com.google.gson.JsonParser;
import io.gradwire.cli.common.FlagChecks;
import io.gradwire.compress.internal.checkpoint.AtomicFile;
import io.gradwire.experiments.report.ChartPage;
import io.gradwire.transport.internal.trust.TextFile;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.UUID;
import java.util.function.Function;

/**
 * Keeps the result of each run in a JSON file of its own, so that a sweep resumes and several
 * sweeps can share a folder. A file appears only once it is whole.
 */
final class AccuracyResultFolder {
  private static final Gson GSON =
      new GsonBuilder()
          .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
          .serializeSpecialFloatingPointValues()
          .create();

  private final Path folder;
  private final Path runs;

  AccuracyResultFolder(Path folder) {
    this.folder = folder;
    runs = folder.resolve("runs");
    if (Files.exists(folder.resolve(ChartPage.FILE)) && !Files.isDirectory(runs)) {
      throw badInput(
          "%s holds a %s that this sweep would replace; give another --out",
          folder, ChartPage.FILE);
    }
    FlagChecks.requireWritable("--out", runs);
  }

  /** Returns the stored result of a run, or else trains and stores it. */
  AccuracyResult resultOf(AccuracyRun run, Function<AccuracyRun, AccuracyResult> train) {
    Path file = runs.resolve(UUID.nameUUIDFromBytes(GSON.toJson(run).getBytes(UTF_8)) + ".json");
    if (Files.exists(file)) {
      return read(file, run);
    }
    AccuracyResult result = train.apply(run);
    write(file, GSON.toJson(result));
    return result;
  }

  private static AccuracyResult read(Path file, AccuracyRun run) {
    try {
      JsonElement json = JsonParser.parseString(TextFile.decode(Files.readAllBytes(file)));
      AccuracyResult result = GSON.fromJson(json, AccuracyResult.class);
      // A missing number would be read as 0.
      if (result == null
          || !run.equals(result.run())
          || !json.getAsJsonObject()
              .keySet()
              .containsAll(GSON.toJsonTree(result).getAsJsonObject().keySet())) {
        throw new JsonParseException("it is not the whole result of this run");
      }
      return result;
    } catch (IOException | JsonParseException e) {
      throw new IllegalArgumentException(
          "cannot read "
              + file
              + " ("
              + e.getMessage()
              + "); if you delete it, only its run is repeated",
          e);
    }
  }

  /** Returns the file's path. */
  Path writeReport(String html) {
    return write(folder.resolve(ChartPage.FILE), html);
  }

  private Path write(Path file, String text) {
    try {
      Path draft = Files.writeString(runs.resolve(UUID.randomUUID() + ".tmp"), text);
      return Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot write "
              + file
              + " ("
              + AtomicFile.describeFailure(e)
              + "); finished runs are kept, so fix the cause and run the same command again",
          e);
    }
  }
}
