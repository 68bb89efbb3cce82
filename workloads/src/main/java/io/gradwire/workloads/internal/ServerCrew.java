package io.gradwire.workloads.internal;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.settings.Settings;
import io.gradwire.server.internal.client.Opening;
import io.gradwire.server.internal.client.Order;
import io.gradwire.server.internal.client.Session;
import io.gradwire.server.internal.run.Client;
import io.gradwire.server.internal.run.Handle;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.server.internal.terms.Declaration;
import io.gradwire.server.internal.terms.Rule;
import io.gradwire.server.internal.wire.Claim;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;

/** A {@link Crew} for workers that use parameter servers. The workers open a dummy tensor that is never updated, and attach their payloads to pushes. The first server drops a worker that has died, and admits one that was restarted. */
final class ServerCrew implements Crew {
  private final Client client;
  private final Handle tensor;
  private final int rank;
  private List<Integer> members;

  ServerCrew(Gateway gateway) {
    Settings settings = gateway.settings();
    Compression none = Compression.parse("none");
    Declaration declaration =
        new Declaration(
            Layout.flat(settings.servers().addresses().size()),
            none,
            none,
            Consistency.ASYNC,
            Rule.parse("sum"),
            List.of());
    rank = gateway.rank();
    members = List.of(rank);
    client = Client.of(gateway);
    try {
      tensor =
          client.open(
              "report",
              new Opening(declaration, null, 0, 0, settings.size(), settings.minMembers()));
    } catch (RuntimeException e) {
      client.close();
      throw e;
    }
  }

  @Override
  public void start(Call call) {
    if (tensor.call("join", Session::join)) {
      gather(call, new byte[0]);
    }
  }

  @Override
  public SortedMap<Integer, byte[]> gather(Call call, byte[] note) {
    Claim claim = new Claim(true, String.join(", ", call.explanation()), note);
    SortedMap<Integer, byte[]> notes =
        new TreeMap<>(tensor.push(new Order(null, 0, 0, claim, null, true)).notes());
    members = List.copyOf(notes.keySet());
    return notes;
  }

  @Override
  public List<Integer> members() {
    return members;
  }

  /** Servers do not report who has been a member longest, so the lowest rank prints the report. */
  @Override
  public boolean leads() {
    return members.get(0) == rank;
  }

  @Override
  public void close() {
    client.close();
  }
}
