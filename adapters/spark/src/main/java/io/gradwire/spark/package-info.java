/** Training in the tasks of a Spark job. It knows nothing of codecs or of training frameworks. */
@NullMarked
package io.gradwire.spark;

import org.jspecify.annotations.NullMarked;
