// Command chunkstore is a replicated store of chunks: daemons and a client, on files, with mutual TLS.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const usage = `Usage: chunkstore [FLAGS] COMMAND

  daemon NAME  run a daemon of members.json, until SIGTERM. SIGHUP rereads that
  put FILE     store a file of up to 4 MiB, and print its ID
  get ID       write a chunk to standard output

`

type options struct {
	members map[string]peers.Peer
	stack   string
	dir     string
	crc     bool
	timeout time.Duration
}

func (o options) membersFile() string { return filepath.Join(o.dir, "members.json") }

func main() {
	var o options
	flag.StringVar(&o.stack, "stack", "tcp", "tcp, rdma, or multipath over both")
	flag.StringVar(&o.dir, "dir", ".", "where members.json, the certificates and the daemons' files are")
	flag.BoolVar(&o.crc, "crc", false, "authenticate, but do not encrypt")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Second, "how long a client waits, and a daemon drains")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	commands := map[string]func(options, string) error{"daemon": serve, "put": put, "get": get}
	command := commands[flag.Arg(0)]
	if command == nil || flag.NArg() != 2 {
		flag.Usage()
		os.Exit(2)
	}
	log.SetFlags(0)
	log.SetPrefix("chunkstore: ")
	var err error
	if o.members, err = readMembers(o.membersFile()); err == nil {
		err = command(o, flag.Arg(1))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(o options, name string) (err error) {
	log.SetPrefix(name + ": ")
	self, isMember := o.members[name]
	if !isMember {
		return fmt.Errorf("%s has no such daemon", o.membersFile())
	}
	d := &daemon{name: name}
	if d.disk, err = openDisk(filepath.Join(o.dir, name)); err != nil {
		return err
	}
	onMissed := func(m peers.Missed) { d.lagging.Store(m.ID, true) }
	if d.cluster, err = o.start(name, msgr.Config{Dispatcher: d.dispatcher()}, peers.Config{OnMissed: onMissed}); err != nil {
		return err
	}
	messenger := d.cluster.Messenger()
	defer messenger.Close()

	signals := make(chan os.Signal, 4)
	signals <- syscall.SIGHUP // It may have missed writes while it was away, or have failed to tell of others'.
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	if _, err := messenger.Listen(self.Addr); err != nil {
		return err
	}
	running, stop := context.WithCancel(context.Background())
	go repeat(running, d.tellLagging)
	go repeat(running, d.catchUp)
	for <-signals == syscall.SIGHUP {
		members, err := readMembers(o.membersFile())
		if err != nil {
			log.Print(err)
			continue
		}
		d.cluster.Update(members)
		for name := range members {
			d.lagging.Store(name, true)
		}
		log.Print("serving among ", d.cluster.IDs())
	}
	stop()
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	return messenger.Shutdown(ctx)
}

func put(o options, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxChunk+1)) // A daemon refuses one that is too large.
	if err != nil {
		return err
	}
	return o.asClient(func(ctx context.Context, c client) error {
		id, err := c.put(ctx, data)
		if err == nil {
			_, err = fmt.Println(id)
		}
		return err
	})
}

func get(o options, id string) error {
	return o.asClient(func(ctx context.Context, c client) error {
		data, err := c.get(ctx, chunkID(id), make([]byte, maxChunk))
		if err == nil {
			_, err = os.Stdout.Write(data)
		}
		return err
	})
}

func (o options) asClient(work func(context.Context, client) error) error {
	c, err := o.start("client", msgr.Config{}, peers.Config{})
	if err != nil {
		return err
	}
	defer c.Messenger().Close()
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	return work(ctx, c)
}

// start makes a messenger that shows the certificate of a name, and its set of the daemons.
func (o options) start(name string, config msgr.Config, setConfig peers.Config) (client, error) {
	own := filepath.Join(o.dir, name)
	certificates, err := mtls.LoadConfig(own+".pem", own+".key", filepath.Join(o.dir, "ca.pem"))
	if err != nil {
		return client{}, err
	}
	auth, authErr := mtls.New(certificates)
	stack, stackErr := o.chooseStack()
	if err := errors.Join(authErr, stackErr); err != nil {
		return client{}, err
	}
	config.Auth = []msgr.Auth{auth}
	if o.crc {
		config.Mode = msgr.ModeCRC
	}
	messenger, err := msgr.New(stack, config)
	if err != nil {
		return client{}, err
	}
	c := client{peers.New(messenger, setConfig)}
	c.Update(o.members)
	return c, nil
}

func (o options) chooseStack() (msgr.Stack, error) {
	switch o.stack {
	case "tcp":
		return tcp.Stack{}, nil
	case "rdma":
		return rdma.Stack{}, nil
	case "multipath":
		paths := map[string][]multipath.Path{}
		for _, p := range o.members {
			paths[p.Addr] = []multipath.Path{{Stack: "tcp", Addr: p.Addr}, {Stack: "rdma", Addr: p.Addr}}
		}
		// With Fallback, one port takes both paths.
		stacks := map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{Fallback: true}}
		return multipath.Stack{Stacks: stacks, Default: "rdma", Paths: paths}, nil
	}
	return nil, fmt.Errorf("-stack is tcp, rdma or multipath, not %q", o.stack)
}
