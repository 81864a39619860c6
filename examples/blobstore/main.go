// Command blobstore is a replicated, durable store of blobs: three processes, with
// etcd's raft for consensus and the messenger for all their traffic.
package main

import (
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const usage = `Usage: blobstore [FLAGS] COMMAND

  cluster    run every node, and restart one that is killed
  node N     run one node
  put FILE   store a file, and print its ID
  get ID     write a blob to standard output
  leader     print the leader's number

`

var (
	errUsage = errors.New("bad usage")
	stacks   = map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{}}
)

type options struct {
	insecure bool
	stack    msgr.Stack
	peers    []string
	dir      string
	timeout  time.Duration
	flags    []string // as they were typed, for the nodes of a cluster
}

func main() {
	var o options
	stack := flag.String("stack", "tcp", "tcp or rdma")
	peers := flag.String("peers", "127.0.0.1:7101,127.0.0.1:7102,127.0.0.1:7103", "the nodes' addresses")
	flag.StringVar(&o.dir, "dir", "blobs", "where the nodes keep their data and admin sockets")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Second, "how long a client keeps trying")
	flag.BoolVar(&o.insecure, "insecure", false, "allow addresses other than loopback, though nothing is authenticated")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	o.stack, o.peers, o.flags = stacks[*stack], strings.Split(*peers, ","), os.Args[1:len(os.Args)-flag.NArg()]

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, flag.Args())
	if stop(); err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "blobstore:", err)
	if errors.Is(err, errUsage) {
		flag.Usage()
		os.Exit(2)
	}
	os.Exit(1)
}

func run(ctx context.Context, o options, args []string) error {
	switch {
	case o.stack == nil:
		return fmt.Errorf("%w: the stack must be tcp or rdma", errUsage)
	case len(args) == 1 && args[0] == "cluster":
		return runCluster(ctx, o)
	case len(args) == 2 && args[0] == "node":
		id, err := strconv.Atoi(args[1])
		if err != nil || id < 1 || id > len(o.peers) {
			return fmt.Errorf("%w: nodes are numbered from 1 to %d", errUsage, len(o.peers))
		}
		if err := os.MkdirAll(o.dir, 0o700); err != nil {
			return err
		}
		return runNode(ctx, o, uint64(id))
	}

	c, err := newClient(o)
	if err != nil {
		return err
	}
	defer c.messenger.Close()
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	switch {
	case len(args) == 2 && args[0] == "put":
		return putFile(ctx, c, args[1])
	case len(args) == 2 && args[0] == "get":
		return printBlob(ctx, c, args[1])
	case len(args) == 1 && args[0] == "leader":
		leader, err := c.leader(ctx)
		if err == nil {
			fmt.Println(leader)
		}
		return err
	}
	return errUsage
}

func putFile(ctx context.Context, c *client, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	blob, err := io.ReadAll(io.LimitReader(file, maxBlob+1))
	if err != nil {
		return err
	}
	id, err := c.put(ctx, blob)
	if err == nil {
		fmt.Printf("%x\n", id)
	}
	return err
}

func printBlob(ctx context.Context, c *client, text string) error {
	id, err := hex.DecodeString(text)
	if err != nil || len(id) != len(blobID{}) {
		return fmt.Errorf("%w: an ID is 64 hexadecimal digits", errUsage)
	}
	blob, err := c.get(ctx, blobID(id))
	if err == nil {
		_, err = os.Stdout.Write(blob)
	}
	return err
}

// runCluster runs until ctx ends or a node fails.
func runCluster(ctx context.Context, o options) (err error) {
	ctx, stopAll := context.WithCancel(ctx)
	defer stopAll()
	results := make(chan error)
	for i := range o.peers {
		go func() { results <- supervise(ctx, o, i+1) }()
	}
	for range o.peers {
		err = errors.Join(err, <-results)
		stopAll()
	}
	return err
}

func supervise(ctx context.Context, o options, id int) error {
	for ctx.Err() == nil {
		cmd := exec.CommandContext(ctx, "/proc/self/exe", slices.Concat(o.flags, []string{"node", strconv.Itoa(id)})...)
		cmd.Args[0], cmd.Stderr = os.Args[0], os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		if err := cmd.Start(); err != nil {
			return err
		}
		fmt.Printf("node %d is process %d, at %s\n", id, cmd.Process.Pid, o.peers[id-1])
		if err := cmd.Wait(); ctx.Err() == nil && cmd.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("node %d: %w", id, err)
		}
		select {
		case <-time.After(3 * time.Second): // Long enough to see the others carry on.
		case <-ctx.Done():
		}
	}
	return nil
}
