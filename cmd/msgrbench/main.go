// Command msgrbench measures the messenger, on TCP and on RDMA, beside plain
// net.Conn. See docs/benchmarks.md, or run it with --help.
package main

import "github.com/asyncmsgr/asyncmsgr/internal/bench/command"

func main() { command.Main() }
