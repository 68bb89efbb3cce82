package io.gradwire.dl4j.internal;

import io.gradwire.training.adapter.OptimizerTraits;
import org.nd4j.linalg.learning.config.AMSGrad;
import org.nd4j.linalg.learning.config.AdaBelief;
import org.nd4j.linalg.learning.config.AdaGrad;
import org.nd4j.linalg.learning.config.AdaMax;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nadam;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.learning.config.RmsProp;

/** Describes DL4J's updaters to local updates. */
final class Dl4jOptimizerTraits {
  private Dl4jOptimizerTraits() {}

  static OptimizerTraits of(IUpdater updater) {
    if (updater instanceof Nesterovs sgd && sgd.getMomentumISchedule() == null) {
      return OptimizerTraits.sgd(valid(sgd.getMomentum()));
    } else if (updater instanceof Adam adam) {
      return OptimizerTraits.adaptive(valid(adam.getBeta1()));
    } else if (updater instanceof AMSGrad adam) {
      return OptimizerTraits.adaptive(valid(adam.getBeta1()));
    } else if (updater instanceof AdaBelief adam) {
      return OptimizerTraits.adaptive(valid(adam.getBeta1()));
    } else if (updater instanceof AdaMax adam) {
      return OptimizerTraits.adaptive(valid(adam.getBeta1()));
    } else if (updater instanceof Nadam adam) {
      return OptimizerTraits.adaptive(valid(adam.getBeta1()));
    }
    return updater instanceof RmsProp || updater instanceof AdaGrad
        ? OptimizerTraits.adaptive(0)
        : OptimizerTraits.UNKNOWN;
  }

  private static double valid(double momentum) {
    return momentum > 0 && momentum < 1 ? momentum : 0;
  }
}
