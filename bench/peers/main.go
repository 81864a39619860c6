// Command peers is msgrbench with the Go libraries that one might pick instead of
// the messenger: gnet, cloudwego/netpoll, grpc-go and drpc. With no arguments it
// compares them all. It is a module of its own, so that no user of the messenger
// inherits them. It also has the suite "services": the same generated stubs on
// grpc-go and on the messenger.
//
// A peer made slow is a false result. Each sends raw bytes, flushes once for a
// batch, has its windows and buffers opened up, and copies a payload only where
// its library gives no choice. If you know a faster way to use one, change it.
package main

import (
	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/command"
)

var peers = []command.Peer{
	{Name: "gnet", New: func(checksum bool) bench.System { return gnetSystem{peer{"gnet", checksum}} }},
	{Name: "netpoll", New: func(checksum bool) bench.System { return netpollSystem{peer{"netpoll", checksum}} }},
	{Name: "grpc", Calls: true, New: func(checksum bool) bench.System { return grpcSystem{peer{"grpc", checksum}} }, Services: newService},
	{Name: "drpc", New: func(checksum bool) bench.System { return drpcSystem{peer{"drpc", checksum}} }},
}

func main() { command.Main(peers...) }
