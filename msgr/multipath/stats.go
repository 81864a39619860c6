package multipath

import (
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A SocketID numbers a socket within its network, from 1.
type SocketID uint64

// A State says what a path is doing.
//
//	Connecting ──▶ Connected ◀──▶ Stalled
//	   │  ▲            │             │
//	   ▼  │            ▼             │
//	  Down (waiting to reconnect) ◀──┘
//	   │
//	   ▼
//	 Failed        and from any state, Disconnected
type State string

// The states. The listening side sees only Connected, Stalled and Down.
const (
	Connecting   State = "connecting"
	Connected    State = "connected"
	Stalled      State = "stalled"      // open, but making no progress
	Down         State = "down"         // the dialler will try again
	Failed       State = "failed"       // out of attempts, until ReconnectPath
	Disconnected State = "disconnected" // by DisconnectPath, until ReconnectPath
)

// SocketStats is a snapshot of one socket.
type SocketStats struct {
	ID SocketID `json:"id"`
	// Peer is the address that was dialled. It is empty for an accepted socket.
	Peer string `json:"peer,omitempty"`
	// Local and Remote are the addresses of the path that opened the socket.
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`
	Policy Policy         `json:"policy"`
	Paths  []PathStats    `json:"paths"`
}

// PathStats is a snapshot of one path. Its counters cover the socket's life.
type PathStats struct {
	// Path is as the dialler has it, or for an accepted socket as it arrived.
	Path  Path  `json:"path"`
	State State `json:"state"`
	// Cause says why the path last went down, until it is connected again.
	Cause string `json:"cause,omitempty"`
	// Info describes the socket that the path last had.
	Info msgr.SocketInfo `json:"info"`
	// Latency is the least of the last three heartbeat round trips, and zero
	// if none has been measured.
	Latency time.Duration `json:"latency_ns"`
	// InFlight is the bytes sent that the peer has not yet read from the path.
	InFlight int `json:"in_flight_bytes"`
	// SentBytes and ReceivedBytes count the stream's bytes, repeats included.
	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	// FailedOver counts the segments given to this path that were sent again.
	FailedOver uint64 `json:"failed_over_segments"`
	// Reconnects counts the times that the path has come back.
	Reconnects uint64 `json:"reconnects"`
}

// Stats describes each multipath socket, oldest first.
func (n *Network) Stats() []SocketStats {
	sockets := n.live()
	all, places := make([]SocketStats, len(sockets)), map[*socket]int{}
	for i, s := range sockets {
		places[s] = i
	}
	visitAll(sockets, func(s *socket) {
		if !s.closed {
			all[places[s]] = s.stats()
		}
	})
	return slices.DeleteFunc(all, func(stats SocketStats) bool { return stats.ID == 0 })
}

func (s *socket) stats() SocketStats {
	stats := SocketStats{
		ID: s.id, Peer: s.peer, Local: s.opener.Local, Remote: s.opener.Remote,
		Policy: Policy(s.stream.Settings().Policy),
	}
	for _, f := range s.subflows {
		counts := s.stream.Stats(f.slot)
		path := PathStats{
			Path: f.path, State: f.state, Info: f.info,
			Latency: counts.Latency, InFlight: counts.InFlight,
			SentBytes: counts.SentBytes, ReceivedBytes: counts.ReceivedBytes,
			FailedOver: counts.FailedOver, Reconnects: max(f.joins, 1) - 1,
		}
		if f.cause != nil {
			path.Cause = f.cause.Error()
		}
		stats.Paths = append(stats.Paths, path)
	}
	return stats
}
