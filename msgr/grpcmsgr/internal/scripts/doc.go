// Package scripts finds where grpcmsgr differs from grpc-go. Its test draws scripts for a client
// and a handler, plays each on both, and compares all that the two ends saw.
//
// It compares with whichever grpc-go it is built with: the oldest that we support in the main
// module, and the newest in the module of suites. `make grpc-scripts` runs 20,000 on each.
package scripts
