package io.gradwire.internal.wire;

import static java.util.Objects.requireNonNull;

import io.netty.buffer.ByteBuf;
import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.RecordComponent;
import java.lang.reflect.Type;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.BiConsumer;
import java.util.function.Function;

/**
 * Encodes control messages that are records, so that a record's declaration is its only definition.
 * A message is a type byte followed by its components in order. A component is an int (32 bits), a
 * long or a double (64), a boolean, an enum, a string, bytes, a {@link BitSet} (as bytes), a record
 * or a list of these, in the formats of {@link WireReader}.
 *
 * <p>It boxes every field, so it is not for the messages of rounds. Nor is it for stored data,
 * whose format must not change with a record.
 *
 * @param <M> the interface of the messages
 */
public final class RecordCodec<M> {
  /** A record that checks itself as soon as it has been decoded. */
  public interface Validated {
    /** Throws {@link MalformedMessageException} if no correct peer sends these values. */
    void validate();
  }

  private record Format(BiConsumer<ByteBuf, Object> writer, Function<WireReader, Object> reader) {}

  private static final Format INT =
      new Format((out, value) -> out.writeIntLE((Integer) value), WireReader::readInt);

  private static final Format LONG =
      new Format((out, value) -> out.writeLongLE((Long) value), WireReader::readLong);

  private static final Map<Type, Format> SIMPLE_FORMATS =
      Map.of(
          int.class,
          INT,
          Integer.class,
          INT,
          long.class,
          LONG,
          Long.class,
          LONG,
          double.class,
          new Format(
              (out, value) -> out.writeDoubleLE((Double) value),
              in -> Double.longBitsToDouble(in.readLong())),
          boolean.class,
          new Format((out, value) -> out.writeBoolean((Boolean) value), WireReader::readBoolean),
          String.class,
          new Format(
              (out, value) -> WireReader.writeText(out, (String) value), WireReader::readText),
          byte[].class,
          new Format(
              (out, value) -> WireReader.writeBytes(out, (byte[]) value), WireReader::readBytes),
          BitSet.class,
          new Format(
              (out, value) -> WireReader.writeBytes(out, ((BitSet) value).toByteArray()),
              in -> BitSet.valueOf(in.readBytes())));

  private final int firstType;
  private final List<Class<? extends M>> types;
  private final List<Format> formats;

  /** A message's type byte is {@code firstType} plus the index of its class in the list. */
  public RecordCodec(int firstType, List<Class<? extends M>> types) {
    this.firstType = firstType;
    this.types = types;
    formats = types.stream().map(RecordCodec::formatOf).toList();
  }

  public byte[] encode(M message) {
    int index = types.indexOf(message.getClass());
    return WireReader.encode(
        out -> formats.get(index).writer.accept(out.writeByte(firstType + index), message));
  }

  /** Reads a message, or throws {@link MalformedMessageException}. */
  public M decode(WireReader in) {
    int index = in.readU8() - firstType;
    if (index < 0 || index >= types.size()) {
      throw new MalformedMessageException("sent an unknown kind of message");
    }
    return types.get(index).cast(formats.get(index).reader.apply(in));
  }

  private static Format formatOf(Type type) {
    if (type instanceof ParameterizedType list) {
      Format item = formatOf(list.getActualTypeArguments()[0]);
      return new Format(
          (out, value) ->
              WireReader.writeList(out, (List<?>) value, each -> item.writer.accept(out, each)),
          in -> in.readList(() -> item.reader.apply(in)));
    }
    Class<?> plain = (Class<?>) type;
    if (plain.isEnum()) {
      Object[] constants = plain.getEnumConstants();
      return new Format(
          (out, value) -> out.writeByte(Arrays.asList(constants).indexOf(value)),
          in -> in.readOrdinal(constants));
    }
    return plain.isRecord() ? recordFormat(plain) : requireNonNull(SIMPLE_FORMATS.get(type));
  }

  private static Format recordFormat(Class<?> type) {
    List<RecordComponent> components = List.of(type.getRecordComponents());
    List<Format> fields =
        components.stream().map(field -> formatOf(field.getGenericType())).toList();
    Class<?>[] fieldTypes =
        components.stream().map(RecordComponent::getType).toArray(Class<?>[]::new);
    Constructor<?> constructor = reflect(() -> type.getConstructor(fieldTypes));
    return new Format(
        (out, value) -> {
          for (int i = 0; i < fields.size(); i++) {
            Method accessor = components.get(i).getAccessor();
            fields.get(i).writer.accept(out, reflect(() -> accessor.invoke(value)));
          }
        },
        in -> {
          Object[] values = fields.stream().map(field -> field.reader.apply(in)).toArray();
          Object value = reflect(() -> constructor.newInstance(values));
          if (value instanceof Validated validated) {
            validated.validate();
          }
          return value;
        });
  }

  private static <T> T reflect(Callable<T> call) {
    try {
      return call.call();
    } catch (Exception e) {
      throw new IllegalStateException("a message must be a public record that never throws", e);
    }
  }
}
