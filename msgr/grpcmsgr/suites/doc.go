// Package suites holds grpcmsgr to other people's tests and libraries, with a recent
// grpc-go. It is a module of its own, so that users depend on none of them.
package suites
