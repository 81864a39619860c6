// Package storepb has the stubs of the suite "services", as protoc-gen-go and
// protoc-gen-go-grpc make them from store.proto.
package storepb

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. store.proto
