package io.gradwire.cuda.internal;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MatrixView;
import io.gradwire.compress.internal.kernel.RebaseOperands;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.testkit.internal.codec.CodecTestInputs;
import java.io.ByteArrayOutputStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Runs one pass on the kernels under test, and on the scalar kernels with copies of the arguments.
 */
final class ScalarComparison {
  /** The names of the passes that have been compared. */
  static final Set<String> COMPARED = ConcurrentHashMap.newKeySet();

  private final Map<Object, Object> copies = new IdentityHashMap<>();

  private ScalarComparison() {}

  /** Wraps kernels so that a test fails if any bit differs from the scalar result. */
  static Kernels of(Kernels tested) {
    Kernels scalar = new KernelChoice("scalar", 1).open();
    return (Kernels)
        Proxy.newProxyInstance(
            Kernels.class.getClassLoader(),
            new Class<?>[] {Kernels.class},
            (proxy, method, arguments) -> {
              try {
                return arguments == null || method.getName().equals("allocate")
                    ? method.invoke(tested, arguments)
                    : new ScalarComparison().run(tested, scalar, method, arguments);
              } catch (InvocationTargetException e) {
                throw e.getCause();
              }
            });
  }

  private Object run(Kernels tested, Kernels scalar, Method method, Object[] arguments)
      throws ReflectiveOperationException {
    Object[] copied = Arrays.stream(arguments).map(this::copyOnce).toArray();
    Object expected = method.invoke(scalar, copied);
    Object actual = method.invoke(tested, arguments);
    assertThat(actual).as(method.getName()).isEqualTo(expected);
    for (int i = 0; i < arguments.length; i++) {
      assertThat(Arrays.mismatch(bits(arguments[i]), bits(copied[i])))
          .as(
              "the first difference in argument %d of %s%s",
              i, method.getName(), Arrays.toString(arguments))
          .isEqualTo(-1);
    }
    COMPARED.add(method.getName());
    return actual;
  }

  /** Copies each argument only once, since an output may also be an input. */
  private Object copyOnce(Object argument) {
    if (!copies.containsKey(argument)) {
      copies.put(argument, copy(argument));
    }
    return copies.get(argument);
  }

  private Object copy(Object argument) {
    if (argument instanceof Tensor tensor) {
      float[] values = CodecTestInputs.values(tensor);
      return tensor.dataType() == DataType.FLOAT32
          ? Tensor.wrap(values)
          : CodecTestInputs.toTensor(tensor.dataType(), values);
    } else if (argument instanceof MatrixView matrix) {
      return new MatrixView((Tensor) copy(matrix.elements()), matrix.columns());
    } else if (argument instanceof FrameSlice frameSlice) {
      PagedFrame frame = new PagedFrame();
      frame.copyFrom(frameSlice.frame());
      return new FrameSlice(frame, frameSlice.offset(), frameSlice.size());
    } else if (argument instanceof SparseVector entries) {
      SparseVector copy = new SparseVector();
      copy.reset(entries.size());
      IntStream.range(0, entries.size()).forEach(i -> copy.add(entries.index(i), entries.value(i)));
      return copy;
    } else if (argument instanceof RebaseOperands operands) {
      Tensor[] all = tensorsOf(operands).map(this::copyOnce).toArray(Tensor[]::new);
      return new RebaseOperands(all[0], all[1], all[2], all[3], all[4], all[5]);
    } else if (argument instanceof List<?> terms) {
      return terms.stream().map(this::copyOnce).toList();
    }
    return argument instanceof float[] factor ? factor.clone() : argument;
  }

  private static Stream<Tensor> tensorsOf(RebaseOperands operands) {
    return Stream.of(
        operands.own(),
        operands.baseline(),
        operands.shared(),
        operands.residual(),
        operands.previous(),
        operands.change());
  }

  private static byte[] bits(Object argument) {
    if (argument instanceof Tensor tensor) {
      return bits(CodecTestInputs.values(tensor));
    } else if (argument instanceof MatrixView matrix) {
      return bits(matrix.elements());
    } else if (argument instanceof RebaseOperands operands) {
      ByteArrayOutputStream all = new ByteArrayOutputStream();
      tensorsOf(operands).forEach(tensor -> all.writeBytes(bits(tensor)));
      return all.toByteArray();
    } else if (argument instanceof FrameSlice frameSlice) {
      return frameSlice.frame().toByteArray();
    } else if (argument instanceof SparseVector entries) {
      ByteBuffer bytes = ByteBuffer.allocate(entries.size() * (Long.BYTES + Float.BYTES));
      IntStream.range(0, entries.size())
          .forEach(i -> bytes.putLong(entries.index(i)).putFloat(entries.value(i)));
      return bytes.array();
    } else if (argument instanceof float[] values) {
      ByteBuffer bytes =
          ByteBuffer.allocate(values.length * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
      bytes.asFloatBuffer().put(values);
      return bytes.array();
    }
    return new byte[0];
  }
}
