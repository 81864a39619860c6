// Package storepb is what protoc and gRPC's own plug-ins make of store.proto.
package storepb

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. store.proto
