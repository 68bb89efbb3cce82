/** Test suites for code that plugs into gradwire. They need JUnit 5 on the class path. */
@NullMarked
package io.gradwire.testkit;

import org.jspecify.annotations.NullMarked;
