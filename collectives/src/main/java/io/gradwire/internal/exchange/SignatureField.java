package io.gradwire.internal.exchange;

import io.gradwire.internal.wire.MalformedMessageException;
import java.util.IllegalFormatException;
import java.util.List;
import java.util.Locale;

/**
 * The things that a {@link CallSignature} can make the ranks agree on. Only a field's key and
 * values are hashed and sent, so a key must never change or be reused. Its phrase, which follows
 * "rank 2 has", and its remedy appear only in errors.
 *
 * <p>Servers of the first release stored the phrases of a model's description without a hash.
 * Rewording one of those makes a server refuse to continue from such a state.
 */
public enum SignatureField {
  /** Stands for the last fields of a signature that is too long for its message. */
  OMITTED(0, "more details", Remedy.SAME_MODEL),
  CALL(1, "the call %s", "make the same calls in the same order on every rank"),
  TENSOR(2, "a tensor of %d %s", "pass the same length and type on every rank"),
  DATA_TYPE(3, "tensors of %s", "pass the same type on every rank"),
  PART_OF_RANK(4, "%d %s as the part of rank %d", "pass the same lengths and type on every rank"),
  REDUCE_OP(5, "the operation %s", "use the same ReduceOp on every rank"),
  ROOT(6, "the root %d", "name the same root on every rank"),
  COMPRESSION(7, "the compression %s", "use the same spec on every rank"),
  OPTION(8, "the option %s=%s", "give every rank the same options"),

  LAYOUT_PART(10, "the part \"%s\" %s %s", Remedy.SAME_MODEL),
  COLUMN_MAJOR_PART(11, "the part \"%s\" %s %s column-major", Remedy.SAME_MODEL),
  LAYOUT_END(12, "no more parts", Remedy.SAME_MODEL),
  FLUSH_SLICE(13, "the slice %d", Remedy.SAME_MODEL),
  REDUCER_STEP(14, "the state of step %d", "restore files of the same step on every rank"),

  /** A value that an adapter or a workload supplies, such as the settings of an optimizer. */
  MODEL_DETAIL(20, "%s", Remedy.SAME_SETTINGS),
  WORLD_SIZE(21, "a world of %d", Remedy.SAME_SETTINGS),
  BATCHES_PER_ROUND(22, "%d batches a round", Remedy.SAME_SETTINGS),
  WHOLE_WEIGHTS(23, "whole weights", Remedy.SAME_SETTINGS),
  SHARDED_WEIGHTS(24, "sharded weights as %s", Remedy.SAME_SETTINGS),
  STEP_AND_EPOCH(25, "step %d of epoch %d", "end each epoch on every rank, and in the same way"),
  OPTIMIZER_HASH(
      26, "an optimizer with the hash %016x", "change learning rates on all ranks alike"),
  WEIGHTS_CHECKSUM(
      27,
      "weights with the checksum %08x at step %d",
      "the replicas have drifted apart, so change weights and learning rates on all ranks alike,"
          + " and use one kind of processor if the optimizer rounds differently on another"),
  SHARED_WEIGHTS_CHECKSUM(
      28,
      "shared weights with the checksum %08x",
      "this is a fault of gradwire or of a machine's memory, so restart from a checkpoint and"
          + " please report it"),
  SAVED_STEP(29, "step %d", "save on every rank at the same step"),
  RESTORED_STEP(30, "step %d", "restore the files of one run on every worker"),

  SHARDED_PART(40, "the part \"%s\" of %s at step %d", Remedy.SAME_SHARD_ORDER),
  ALL_SHARDED_PARTS(41, "all parts of %s at step %d", Remedy.SAME_SHARD_ORDER),
  PIPELINE_SHAPE(42, "%d stages and %d micro-batches", Remedy.SAME_SETTINGS),
  STAGE_STEP(43, "a model at step %d", "start every stage from the same step");

  private static final class Remedy {
    static final String SAME_MODEL = "build the same model on every rank";
    static final String SAME_SETTINGS = "configure every rank alike";
    static final String SAME_SHARD_ORDER =
        "gather, reduce and update in the same order on every rank";
  }

  private static final List<SignatureField> ALL = List.of(values());
  private static final int MAX_PHRASE_CHARS = 300;

  /** A text is cut to this length when it is sent, which is more than a phrase shows of it. */
  static final int MAX_TEXT_CHARS = MAX_PHRASE_CHARS + 1;

  final int key;
  final String remedy;
  private final String format;

  SignatureField(int key, String format, String remedy) {
    this.key = key;
    this.format = format;
    this.remedy = remedy;
  }

  static SignatureField withKey(int key) {
    for (SignatureField field : ALL) {
      if (field.key == key) {
        return field;
      }
    }
    throw new MalformedMessageException("sent an unknown field of a call's signature");
  }

  /** Puts the values into words. They may come from a peer, and so need not suit this field. */
  String phrase(List<Object> values) {
    String phrase;
    try {
      phrase = String.format(Locale.ROOT, format, values.toArray());
    } catch (IllegalFormatException e) {
      phrase = name() + " " + values;
    }
    return phrase.length() > MAX_PHRASE_CHARS
        ? phrase.substring(0, MAX_PHRASE_CHARS) + "..."
        : phrase;
  }
}
