// Package overload measures what becomes of the healthy when a server is given more than it
// can take, or when a peer, a link or a stream beside them is sick. It has only benchmarks,
// which `make overload` runs, with default settings and beside grpc-go where that can do the same.
//
// Each takes a bounded time, and what goes wrong shows as a bad figure. Under -short they
// are too small to overload anything, and only show that the code runs.
package overload
