// Package grpcmsgr runs gRPC's generated clients and services on a messenger, in place
// of HTTP/2. Unchanged, they get RDMA, multipath, and streams that outlive their socket.
//
//	server := grpcmsgr.NewServer()
//	pb.RegisterStoreServer(server, store)
//	m, err := msgr.New(rdma.Stack{}, msgr.Config{Dispatcher: server})
//
//	cc, err := grpcmsgr.NewClient(m, "osd-3:6800")
//	client := pb.NewStoreClient(cc)
//
// Deadlines, metadata, status errors, interceptors and stats handlers are gRPC's own.
// Listening, security, compression and shutting down are the messenger's. Both ends must
// use this package, and there are no resolvers or balancers. The manual's docs/grpc.md
// lists all that differs.
package grpcmsgr
