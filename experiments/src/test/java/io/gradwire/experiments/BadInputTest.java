package io.gradwire.experiments;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.cli.Main;
import io.gradwire.cli.process.LocalPorts;
import io.gradwire.internal.membership.AgreedGroupSettings;
import io.gradwire.internal.membership.FileViewStore;
import io.gradwire.internal.membership.MembershipView;
import io.gradwire.internal.membership.ViewStore;
import io.gradwire.server.ParameterServer;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BadInputTest {
  private static void assertRefused(String command, int status, String message) {
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();

    int actual =
        Main.run(
            command.isEmpty() ? new String[0] : command.split(" "),
            new PrintWriter(out, true),
            new PrintWriter(err, true));

    assertThat(err.toString())
        .startsWith("gradwire: ")
        .contains(message)
        .doesNotContain("\tat ", "Exception");
    assertThat(out.toString()).isEmpty();
    assertThat(actual).isEqualTo(status);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "'' | Missing required subcommand",
        "relay --port 0 | beyond loopback, with no secret or key; set the same GRADWIRE_SECRET",
        "keygen --role boss | --role is \"boss\"",
        "keygen --secret my.key | leave out the other arguments",
        "keygen --show missing.key | cannot read the key file missing.key (no such file",
        "trani | Did you mean: gradwire train",
        "bench accuracy --task gtp | gpt-large",
        "bench accuracy --workers 8,1 | --workers is 1",
        "bench accuracy --optimizer lion | write sgd, adam or adamw",
        "bench accuracy --dictionary missing.gz | install Debian's dict-gcide",
        "simulate --protocol server --workers 9 | --workers is for collectives",
        "train --workers 2 --compression dcg | did you mean dgc?",
        "train --workers 2 --compression dgc:density=2 | density is 2",
        "train --workers 0 | --workers is 0",
        "train --workers two | 'two' is not an int",
        "train --workers 2 --link 100,50 | bits a second",
        "train --workers 3 --link 1mbit --link 2mbit | given 2 times for 3 workers",
        "train --workers 2 --data no-such-folder | no-such-folder does not exist",
        "train --workers 2 --data src | has no train-images-idx3-ubyte",
        "train --workers 2 --steps 0 | --steps is 0",
        "train --workers 2 --sites 3 | --sites is 3; it must be from 1 to 2",
        "train --workers 4 --sites 3 --link 1mbit --link 2mbit | given 2 times for 3 sites",
        "train --workers 2 --site-link 1gbit | no site is named",
        "bench allreduce --sites 2 | go with --workers",
        "soak --sites 0 | --sites is 0",
        "train --workers 2 --batch -1 | --batch is -1",
        "train --workers 2 --batch 100000 | lower the batch size",
        "train --workers 2 --lr NaN | --lr is NaN",
        "train --workers 2 --port 70000 | --port is 70000",
        "train --workers 2 --sharded --compression dgc | needs a reducer",
        "train --workers 2 --weights int8 | add --sharded",
        "train --workers 2 --optimizer sgd | write nesterov or adam",
        "bench sharding --workers 2 --weights topk | needs a reducer",
        "bench sharding --layers 0 | --layers is 0",
        "train --model cnn | write mlp or lm",
        "train --stages 2 | add --model lm",
        "train --model lm --activations aqsgd | add --stages 2",
        "train --model lm --optimizer nesterov | only with adam",
        "train --model lm --width 100 | a multiple of 32",
        "train --model lm --stages 5 | raise --layers",
        "train --model lm --stages 2 --activations topk | aqsgd",
        "train --model lm --stages 2 --buffer-memory 1M | add --activations aqsgd",
        "train --model lm --stages 2 --sharded | choose one",
        "train --model lm --stages 2 --workers 3 --data pom.xml --batch 1 | a multiple of 2"
            + " workers",
        "train --model lm --data src | src is a folder",
        "train --model lm --data pom.xml --samples 9999 | ask for fewer",
        "train --model lm --workers 2 --data pom.xml --samples 4 | lower the batch size",
        "bench allreduce -b 8M -e 4K | -b must not exceed -e",
        "bench allreduce -b 4Kb | ambiguous",
        "bench wan --workers 1 | --workers is 1",
        "bench wan --only allreduce --workers 2,2 | --workers names 2 twice",
        "bench wan --only allreduce --link 1mbit --link 100 | bits a second",
        "bench wan --only allreduce --link 1mbit --link 1000kbit | twice",
        "bench wan --only allreduce --compression none --compression dcg | did you mean dgc?",
        "bench wan --only allreduce --compression aqsgd | between pipeline stages",
        "bench wan --compression int8;nothing=none | matches no part",
        "bench wan --only allreduce --compression local | no all-reduce to time",
        "bench wan --only allreduce --steps 5 | --steps has no effect",
        "bench wan --only both | write train or allreduce",
        "bench wan --only allreduce --name= | --name is empty",
        "bench wan --only allreduce -b 1M -e 4K | -b must not exceed -e",
        "bench wan --only allreduce --out pom.xml | a folder that you may write to",
        "bench wan --data no-such-folder | no-such-folder does not exist",
        "bench wan --timeout 5 | a time with its unit",
        "bench allreduce -f 1 | -f is 1",
        "plan --workers 2 --link 1mbit --step 1s | --parameters",
        "plan --parameters 1,3B --workers 2 --link 1mbit --step 1s | such as 1863690, 125M or 1.3B",
        "plan --parameters 0 --workers 2 --link 1mbit --step 1s | a count from 1 to 100T",
        "plan --parameters 1M --workers 0 --link 1mbit --step 1s | --workers is 0",
        "plan --parameters 1M --workers 2 --link 100 --step 1s | bits a second",
        "plan --parameters 1M --workers 2 --link 1mbit --step 400 | --step",
        "plan --parameters 1M --workers 2 --link 1mbit --step 1s --copy-rate 0 | --copy-rate is 0",
        "plan --parameters 1M --workers 2 --link 1mbit --step 1s --compression locl | did you mean"
            + " local?",
        "train --workers 2 --compression local:keep=2 | keep is 2",
        "train --workers 2 --sharded --compression local | changes of the weights",
        "train --workers 2 --servers 1 --compression local | changes of the weights",
        "bench allreduce -n 0 | -n is 0",
        "train --workers 2 --min-members 3 | --min-members is 3; it must be from 1 to 2",
        "train --workers 2 --restarts -1 | --restarts is -1",
        "train --workers 2 --checkpoint-every 0 | --checkpoint-every is 0",
        "train --workers 2 --stop-at 0 | --stop-at is 0",
        "train --workers 2 --eval-every 0 | --eval-every is 0",
        "train --workers 2 --eval-every 5 --min-members 1 | give --min-members 2",
        "train --workers 2 --eval-every 5 --servers 1 --consistency async | take the same steps",
        "train --model lm --stages 2 --eval-every 5 | no stage holds one",
        "train --model lm --workers 2 --data pom.xml --batch 1 --steps 9999999 --eval-every 1 |"
            + " raise -Xmx",
        "bench allreduce --restarts 1 | --restarts goes with --workers",
        "bench allreduce --min-members 0 | --min-members is 0",
        "coordinator --port 70000 | --port is 70000",
        "coordinator localhost | write host:port",
        "coordinator localhost:0 --port 0 | given twice",
        "coordinator --bind localhost:7000 | give the host alone",
        "coordinator localhost:0 --job= | --job is empty",
        "coordinator localhost:0 --state src | src is not a plain file",
        "coordinator localhost:0 --state pom.xml/view | pom.xml/view cannot be written",
        "status | HOST:PORT",
        "status localhost | write host:port",
        "soak --workers 1 | --workers is 1",
        "soak --min-members 4 | --min-members is 4; it must be from 1 to 3",
        "soak --duration 0s | --duration is 0s",
        "soak --peer-timeout 1ms | --peer-timeout is 1ms",
        "soak --compression dcg | did you mean dgc?",
        "server --port 70000 | --port is 70000",
        "server --bind localhost:0 --port 0 | given twice",
        "server --port 0 --job= | --job is empty",
        "server --port 0 --max-tensors 0 | --max-tensors is 0",
        "server --port 0 --max-clients 0 | --max-clients is 0",
        "server --port 0 --max-bytes 0 | --max-bytes is 0",
        "server --port 0 --max-bytes 2gigs | write bytes",
        "server --port 0 --link fast | bits a second",
        "server --port 0 --peer-timeout 5 | a time with its unit",
        "server --port 0 --state pom.xml | give a folder that you may write to",
        "train --workers 2 --servers 0 | --servers is 0",
        "train --workers 2 --servers 1 --consistency ssp | ssp:N with N from 1",
        "train --workers 2 --consistency async | add --servers S",
        "train --workers 2 --state target/state | add --servers S",
        "train --workers 2 --servers 3 --server-link 1mbit --server-link 2mbit | 2 times for 3"
            + " servers",
        "train --workers 2 --servers 1 --server-link 100 | bits a second",
        "train --workers 2 --servers 1 --sharded | --sharded splits the model",
        "train --workers 2 --servers 1 --model lm --stages 2 | --stages splits the model",
        "train --workers 2 --servers 1 --compression powersgd | use a codec such as topk",
        "train --workers 3 --pace 1s,2s | 2 times for 3 workers",
        "train --workers 2 --pace 1s,2 | a time with its unit",
        "launch --workers 2 --server-link 1mbit -- true | add --servers S",
        "bench servers --servers 1,0 | --servers is 0",
        "bench servers --bytes 3 | --bytes is 3",
        "bench crowd --clients 0 | --clients is 0",
        "launch -- true | --workers N",
        "launch --workers 2 | COMMAND"
      })
  void getsAClearErrorAndNoStackTrace(String command, String message) {
    assertRefused(command, 2, message);
  }

  @Test
  void aTakenPortIsNamedBeforeAnyWorkerStarts() throws IOException {
    try (ServerSocket holder = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      assertRefused(
          "train --workers 2 --port " + holder.getLocalPort(),
          1,
          "cannot listen on 127.0.0.1:" + holder.getLocalPort());
    }
  }

  @Test
  void aServerNamesItsTakenPortAndTheRemedy() throws IOException {
    try (ServerSocket holder = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      assertRefused("server --port " + holder.getLocalPort(), 1, "choose another with --port");
    }
  }

  @Test
  void aServerRefusesAStateFolderThatIsInUse(@TempDir Path folder) {
    try (ParameterServer running = ParameterServer.builder().state(folder).start()) {
      assertRefused("server --port 0 --state " + folder, 1, "give each server a folder of its own");
      assertThat(running.stopped()).isNotDone();
    }
  }

  @Test
  void aDamagedStateFileIsRefusedByNameAndKept(@TempDir Path folder) throws IOException {
    Path file = Files.writeString(folder.resolve("view"), "not a view");

    assertRefused("coordinator localhost:0 --state " + file, 2, file.toString());
    assertThat(file).hasContent("not a view");
  }

  @Test
  void anotherJobsStateFileIsRefusedByName(@TempDir Path folder) {
    Path file = folder.resolve("view");
    new FileViewStore(file, "theirs")
        .write(
            new ViewStore.Entry(new AgreedGroupSettings(2, 1), new MembershipView(1, List.of())));

    assertRefused(
        "coordinator localhost:0 --job ours --state " + file, 2, "belongs to job \"theirs\"");
  }

  @Test
  void statusSaysThatNothingListens() {
    String address = "127.0.0.1:" + LocalPorts.findFree();

    assertRefused("status " + address, 1, address + " cannot be reached");
  }

  @Test
  void statusTimesOutOnASilentServer() throws IOException {
    try (ServerSocket mute = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      assertRefused(
          "status --timeout 100ms 127.0.0.1:" + mute.getLocalPort(),
          1,
          "did not answer within 100ms");
      assertRefused(
          "status --timeout 5 127.0.0.1:" + mute.getLocalPort(), 2, "a time with its unit");
    }
  }

  @Test
  void statusSaysThatSomethingElseListens() throws Exception {
    try (ServerSocket other = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      FutureTask<Long> serving =
          new FutureTask<>(
              () -> {
                try (Socket caller = other.accept()) {
                  caller.getOutputStream().write("HTTP/1.1 400 Bad Request\r\n".getBytes(UTF_8));
                  return caller.getInputStream().transferTo(OutputStream.nullOutputStream());
                }
              });
      new Thread(serving).start();

      assertRefused(
          "status --timeout 1m 127.0.0.1:" + other.getLocalPort(),
          1,
          "does not speak gradwire's protocol");
    }
  }

  @Test
  void aProgramThatDoesNotExistIsNamed() {
    assertRefused("launch --workers 2 -- no-such-program", 1, "no-such-program");
  }
}
