/** A user's program, which PackagesIT compiles together with the example codec. */
module com.example {
  requires io.gradwire.training;
  requires io.netty.handler;
  requires io.netty.transport.classes.epoll;

  provides io.gradwire.compress.CodecProvider with
      com.example.RandomK;
}
