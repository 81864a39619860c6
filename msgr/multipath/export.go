package multipath

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
)

// Counters implements [counters.Source]. Only the paths that this end dials have
// groups of their own, so that clients cannot make their number grow.
func (n *Network) Counters() []counters.Group {
	sockets := n.Stats()
	var groups []counters.Group
	var paths, connected int
	for _, socket := range sockets {
		for _, path := range socket.Paths {
			if paths++; path.State == Connected {
				connected++
			}
			if socket.Peer != "" {
				groups = append(groups, pathGroup(socket, path))
			}
		}
	}
	return append(groups, counters.Group{Name: "multipath", Counters: []counters.Counter{
		counters.Level("sockets", len(sockets), "Multipath sockets."),
		counters.Level("paths", paths, "Their paths, in any state."),
		counters.Level("connected_paths", connected, "Their paths that are connected."),
	}})
}

func pathGroup(socket SocketStats, path PathStats) counters.Group {
	connected := 0
	if path.State == Connected {
		connected = 1
	}
	return counters.Group{
		Name: "path",
		Labels: []counters.Label{
			{Name: "socket", Value: fmt.Sprint(socket.ID)}, {Name: "peer", Value: socket.Peer}, {Name: "path", Value: path.Path.String()},
		},
		Counters: []counters.Counter{
			counters.Level("connected", connected, "1 if the path is connected, and otherwise 0."),
			counters.Duration("latency", path.Latency, "The heartbeat's round trip."),
			counters.Level("in_flight_bytes", path.InFlight, "Bytes sent that the peer has not read."),
			counters.Total("sent_bytes", path.SentBytes, "Bytes sent, repeats included."),
			counters.Total("received_bytes", path.ReceivedBytes, "Bytes received, repeats included."),
			counters.Total("failed_over_segments", path.FailedOver, "Segments that had to be sent again."),
			counters.Total("reconnects", path.Reconnects, "Times that the path has come back."),
		},
	}
}
