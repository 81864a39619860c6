// Package grpcmsgr runs gRPC's generated clients and services on a messenger, in place
// of HTTP/2. Unchanged, they get RDMA, multipath, and streams that outlive their socket.
//
//	server := grpcmsgr.NewServer()
//	pb.RegisterStoreServer(server, store)
//	m, err := msgr.New(rdma.Stack{}, msgr.Config{Dispatcher: server, Auth: auth})
//
//	cc, err := grpcmsgr.NewClient(m, "osd-3:6800")
//	client := pb.NewStoreClient(cc)
//
// Deadlines, metadata, status errors, interceptors and stats handlers are gRPC's own.
// Listening, security, compression and shutting down are the messenger's. Clients that speak
// HTTP/2 are served on the same port by [Server.NewGRPCServer], and servers that do are reached
// by [WithFallback]. The manual's docs/grpc.md says how to move a fleet, and lists all that differs.
package grpcmsgr
