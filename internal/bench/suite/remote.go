package suite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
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
	Format  int             `json:"format"`
	Machine results.Machine `json:"machine"`
	// Servers has what listens on each port.
	Servers map[uint16]Server `json:"servers"`
	// Options are those that the servers were started with.
	Options results.Options `json:"options"`
}

// A Server is a system, with the way in which it dispatches.
type Server struct {
	Contender results.Contender `json:"system"`
	Dispatch  bench.Dispatch    `json:"dispatch"`
}

// port returns where the server for key listens, or zero.
func (d Directory) port(key results.Key) uint16 {
	for port, server := range d.Servers {
		if server == (Server{key.Contender, key.ServerDispatch()}) {
			return port
		}
	}
	return 0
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
	if len(r.Servers) == 0 {
		return errors.New("it lists no server, so run the same version of msgrbench on both hosts")
	}
	return nil
}

func (r *Remote) addr(key results.Key) string {
	return net.JoinHostPort(r.host, strconv.Itoa(int(r.port(key))))
}

func (r *Remote) obstacle(t Trial) string {
	switch {
	case r.port(t.Key) == 0:
		return fmt.Sprintf("%s was left out: the server does not offer it.", t.Contender)
	case t.Work != "":
		return "The services were left out: they need servers of their own."
	case t.Contender == results.RDMA && r.elsewhere && (r.Machine.Devices == nil || results.ThisMachine().Devices == nil):
		return "rdma was left out: between two hosts it needs an RDMA device on each."
	case t.Options.Conditions() != "":
		return fmt.Sprintf("Trials with %s were left out: they need a server of their own.", t.Options.Conditions())
	case t.IsOurs() && t.Options.OfServer() != r.Options:
		return fmt.Sprintf("Trials with the options [%s] were left out: the server has [%s].", t.Options.OfServer(), r.Options)
	}
	return ""
}
