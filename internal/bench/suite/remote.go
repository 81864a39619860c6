package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

const (
	maxDirectory     = 64 << 10
	directoryTimeout = 10 * time.Second
)

// A Directory is what "msgrbench serve --all" says of itself, over HTTP. It only
// describes: a client can start nothing on the server's host.
type Directory struct {
	Format  int                          `json:"format"`
	Machine results.Machine              `json:"machine"`
	Ports   map[results.Contender]uint16 `json:"ports"`
	// QueuedPorts has each stack once more, with the default dispatcher.
	QueuedPorts map[results.Contender]uint16 `json:"queued_ports,omitempty"`
	// Options are those that the servers were started with.
	Options results.Options `json:"options"`
}

func (d Directory) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(d) // The client reports a reply that is cut short.
}

// A Remote is a host whose servers are running.
type Remote struct {
	Directory
	host string
	// elsewhere is false for loopback, where the shm provider works.
	elsewhere bool
}

// Discover asks the host at addr what it serves.
func Discover(ctx context.Context, addr string) (*Remote, error) {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	remote := &Remote{host: host}
	if err := remote.fetch(ctx, addr); err != nil {
		return nil, fmt.Errorf(`no "msgrbench serve --all" answers at %s: %w`, addr, err)
	}
	return remote, nil
}

func (r *Remote) fetch(ctx context.Context, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, directoryTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://msgrbench/", nil)
	if err != nil {
		return err
	}
	// A bare transport follows no proxy and no redirect.
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err == nil {
				r.elsewhere = !conn.RemoteAddr().(*net.TCPAddr).IP.IsLoopback()
			}
			return conn, err
		},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDirectory)).Decode(&r.Directory); err != nil {
		return err
	}
	if r.Format != bench.Format {
		return fmt.Errorf("its format is %d, and ours is %d", r.Format, bench.Format)
	}
	return nil
}

func (r *Remote) addr(key results.Key) string {
	port := r.Ports[key.Contender]
	if key.ServerDispatch() == bench.Queued {
		port = cmp.Or(r.QueuedPorts[key.Contender], port)
	}
	return net.JoinHostPort(r.host, strconv.Itoa(int(port)))
}

// ServerOptions returns those of o that a server must be started with.
func ServerOptions(o results.Options) results.Options {
	shared := []bench.Option{
		bench.OptionLossless, bench.OptionMultipath, bench.OptionNoChecksum, bench.OptionSecure, bench.OptionWRLog,
	}
	return results.Options("").With(slices.DeleteFunc(shared, func(option bench.Option) bool { return !o.Has(option) })...)
}

func (r *Remote) obstacle(t Trial) string {
	switch {
	case r.Ports[t.Contender] == 0:
		return fmt.Sprintf("%s was left out: the server does not offer it.", t.Contender)
	case t.IsDefault() && r.QueuedPorts[t.Contender] == 0:
		return "The default path was left out: the server's msgrbench is too old to offer it."
	case t.Work != "":
		return "The services were left out: they need servers of their own."
	case t.Contender == results.RDMA && r.elsewhere && (r.Machine.Devices == nil || results.ThisMachine().Devices == nil):
		return "rdma was left out: between two hosts it needs an RDMA device on each."
	case t.Options.Conditions() != "":
		return fmt.Sprintf("Trials with %s were left out: they need a server of their own.", t.Options.Conditions())
	case t.IsOurs() && ServerOptions(t.Options) != r.Options:
		return fmt.Sprintf("Trials with the options [%s] were left out: the server has [%s].", ServerOptions(t.Options), r.Options)
	}
	return ""
}
