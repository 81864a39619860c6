// Command chunkstore is a replicated store of chunks: three daemons and a client,
// primary-copy, on files, with mutual TLS.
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
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const usage = `Usage: chunkstore [FLAGS] COMMAND

  daemon N   run daemon 0, 1 or 2, until SIGTERM
  put FILE   store a file of up to 4 MiB, and print its ID
  get ID     write a chunk to standard output

`

type options struct {
	daemons []string
	stack   string
	dir     string
	crc     bool
	timeout time.Duration
}

func main() {
	var o options
	daemons := flag.String("daemons", "127.0.0.1:7201,127.0.0.1:7202,127.0.0.1:7203", "the three daemons' addresses")
	flag.StringVar(&o.stack, "stack", "tcp", "tcp, rdma, or multipath over both")
	flag.StringVar(&o.dir, "dir", ".", "where the certificates and the daemons' files are")
	flag.BoolVar(&o.crc, "crc", false, "authenticate, but do not encrypt")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Second, "how long a client keeps trying, and a daemon drains")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	o.daemons = strings.Fields(strings.ReplaceAll(*daemons, ",", " "))
	commands := map[string]func(options, string) error{"daemon": serve, "put": put, "get": get}
	command := commands[flag.Arg(0)]
	if command == nil || flag.NArg() != 2 {
		flag.Usage()
		os.Exit(2)
	}
	log.SetFlags(0)
	log.SetPrefix("chunkstore: ")
	if err := command(o, flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func serve(o options, number string) error {
	n, err := strconv.Atoi(number)
	if err != nil || n < 0 || n >= len(o.daemons) {
		return fmt.Errorf("a daemon's number is 0, 1 or 2, not %q", number)
	}
	name := msgr.OSD(int64(n))
	log.SetPrefix(name.String() + ": ")
	files, err := openDisk(filepath.Join(o.dir, name.String()))
	if err != nil {
		return err
	}
	d := daemon{disk: files, peers: slices.Concat(o.daemons[:n], o.daemons[n+1:])}
	messenger, err := o.start("daemon", msgr.Config{Name: name, Dispatcher: d.dispatcher()})
	if err != nil {
		return err
	}
	defer messenger.Close()

	running, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if _, err := messenger.Listen(o.daemons[n]); err != nil {
		return err
	}
	log.Print("listening on ", o.daemons[n])
	d.recoverAll(running, messenger)
	<-running.Done()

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
	data, err := io.ReadAll(io.LimitReader(file, maxChunk+1)) // The primary refuses one that is too large.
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
		buf := make([]byte, maxChunk)
		n, err := c.get(ctx, chunkID(id), buf)
		if err == nil {
			_, err = os.Stdout.Write(buf[:n])
		}
		return err
	})
}

func (o options) asClient(work func(context.Context, client) error) error {
	messenger, err := o.start("client", msgr.Config{})
	if err != nil {
		return err
	}
	defer messenger.Close()
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	return work(ctx, client{messenger: messenger, daemons: o.daemons})
}

// start makes a messenger that shows the certificate of a role.
func (o options) start(role string, config msgr.Config) (*msgr.Messenger, error) {
	if len(o.daemons) != 3 {
		return nil, errors.New("-daemons needs three addresses")
	}
	stack, err := o.chooseStack()
	if err != nil {
		return nil, err
	}
	auth, err := loadAuth(o.dir, role)
	if err != nil {
		return nil, err
	}
	config.Auth = []msgr.Auth{auth}
	if o.crc {
		config.Mode = msgr.ModeCRC
	}
	return msgr.New(stack, config)
}

func (o options) chooseStack() (msgr.Stack, error) {
	switch o.stack {
	case "tcp":
		return tcp.Stack{}, nil
	case "rdma":
		return rdma.Stack{}, nil
	case "multipath":
		paths := map[string][]multipath.Path{}
		for _, addr := range o.daemons {
			paths[addr] = []multipath.Path{{Stack: "tcp", Addr: addr}, {Stack: "rdma", Addr: addr}}
		}
		// With Fallback, one port takes both paths.
		stacks := map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{Fallback: true}}
		return multipath.Stack{Stacks: stacks, Default: "rdma", Paths: paths}, nil
	}
	return nil, fmt.Errorf("-stack is tcp, rdma or multipath, not %q", o.stack)
}

func loadAuth(dir, role string) (msgr.Auth, error) {
	config, err := mtls.LoadConfig(filepath.Join(dir, role+".pem"), filepath.Join(dir, role+".key"), filepath.Join(dir, "ca.pem"))
	if err != nil {
		return nil, err
	}
	return mtls.New(config)
}
