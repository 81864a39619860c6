package multipath_test

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestConformance(t *testing.T) {
	// A socket whose peer is killed waits this long for it.
	stacktest.Run(t, multipath.Stack{MaxOutage: 2 * time.Second})
}

func TestConformanceOverTwoPaths(t *testing.T) {
	stack := &twoPaths{Stack: multipath.Stack{
		Stacks: map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{Provider: rdma.SHM}},
	}}
	stacktest.Suite{Client: stack, InProcess: true, Small: testenv.Race()}.Run(t)
}

// twoPaths gives each listener an RDMA one beside it, and tells every network.
type twoPaths struct {
	multipath.Stack
	networks []*multipath.Network
}

func (s *twoPaths) Open(host msgr.Host) (msgr.Network, error) {
	opened, err := s.Stack.Open(host)
	if err != nil {
		return nil, err
	}
	n := opened.(*multipath.Network)
	s.networks = append(s.networks[max(len(s.networks)-1, 0):], n) // A case opens two.
	return twoPathNetwork{n, s}, nil
}

type twoPathNetwork struct {
	*multipath.Network
	stack *twoPaths
}

func (n twoPathNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	first, err := n.Network.Listen(addr, accept)
	if err != nil {
		return nil, err
	}
	second, err := n.Network.Listen("rdma://"+anyPort, accept)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	for _, network := range n.stack.networks {
		err = errors.Join(err, network.AddPath(first.Addr().String(), multipath.Path{Stack: "rdma", Addr: second.Addr().String()}))
	}
	return twoListeners{first, second}, err
}

type twoListeners [2]msgr.ServerSocket

func (l twoListeners) Addr() netip.AddrPort { return l[0].Addr() }
func (l twoListeners) Close() error         { return errors.Join(l[0].Close(), l[1].Close()) }
