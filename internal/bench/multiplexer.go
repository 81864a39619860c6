package bench

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/mux"
)

var errOnlyLoads = errors.New("the multiplexer carries only loads")

// Multiplexer is package mux as a [System], the baseline for a [Load].
type Multiplexer struct {
	// NoChecksum skips the CRC-32C of each payload that this end sends.
	NoChecksum bool
}

// NewServer implements [System].
func (m Multiplexer) NewServer() (Server, error) {
	s := new(muxServer)
	s.Server = mux.NewServer(handlerLimit, !m.NoChecksum, s.store.answer)
	return s, nil
}

type muxServer struct {
	*mux.Server
	store store
}

func (s *muxServer) Close() error { return errors.Join(s.Server.Close(), s.store.close()) }

// NewClient implements [System].
func (m Multiplexer) NewClient(w Workload) (Client, error) {
	if w.Load == (Load{}) {
		return nil, errOnlyLoads
	}
	return &muxClient{Multiplexer: m}, nil
}

type muxClient struct {
	Multiplexer
	group.Group
}

func (*muxClient) Dial(context.Context, string, *Flow) (Sender, error) { return nil, errOnlyLoads }

func (c *muxClient) DialCaller(ctx context.Context, addr string) (Caller, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	client := mux.NewClient(conn, !c.NoChecksum)
	c.Go(conn, client.Run)
	return muxCaller{client, addr}, nil
}

func (c *muxClient) Describe(r *Result) {
	if r.System, r.Stack = "mux", "tcp"; c.NoChecksum {
		r.AddOption(OptionNoChecksum)
	}
}

type muxCaller struct {
	client *mux.Client
	addr   string
}

func (c muxCaller) Call(flow *Flow, tag Tag) (Tag, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	reply, err := c.client.Call(ctx, flow.loadRequest(tag))
	if err != nil {
		return 0, fmt.Errorf("conn to %s: %w", c.addr, err)
	}
	defer reply.Release()
	return flow.loadReply(tag, reply.Data)
}
