package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

// A report is one screen of top: what changed between two samples.
type report struct {
	Time time.Time `json:"time"`
	Name string    `json:"name"`
	traffic
	Conns []connRow `json:"conns"`
	Paths []pathRow `json:"paths"`
	Peers []peerRow `json:"peers,omitempty"`
	Types []typeRow `json:"types,omitempty"`

	status status
}

type byteRates struct {
	SentBytes     float64 `json:"sent_bytes_per_second"`
	ReceivedBytes float64 `json:"received_bytes_per_second"`
}

type traffic struct {
	Sent     float64 `json:"sent_messages_per_second"`
	Received float64 `json:"received_messages_per_second"`
	byteRates
	SendQueue    msgr.Throttle `json:"send_queue"`
	ReceiveQueue msgr.Throttle `json:"receive_queue"`
}

type connRow struct {
	ID       msgr.ConnID    `json:"id"`
	Peer     string         `json:"peer"`
	Identity string         `json:"identity,omitempty"`
	Remote   netip.AddrPort `json:"remote"`
	Target   string         `json:"target"`
	State    string         `json:"state"`
	Stack    string         `json:"stack"`
	// Ping is a keepalive's round trip, and CallTime the mean of our calls that ended in the interval.
	Ping     time.Duration `json:"latency_ns,omitempty"`
	CallTime time.Duration `json:"call_time_ns,omitempty"`
	// Calls counts ours that are in progress.
	Calls      int           `json:"calls"`
	OldestCall time.Duration `json:"oldest_call_ns,omitempty"`
	traffic

	conn conn
}

type pathRow struct {
	Conn    msgr.ConnID     `json:"conn"`
	Path    string          `json:"path"`
	State   multipath.State `json:"state"`
	Policy  string          `json:"policy"`
	Latency time.Duration   `json:"latency_ns,omitempty"`
	byteRates
}

// A span is the time between two samples.
type span time.Duration

// rate takes a counter that has fallen to have started again.
func (s span) rate(before, now uint64) float64 {
	if now < before {
		before = 0
	}
	return float64(now-before) / time.Duration(s).Seconds()
}

func (s span) traffic(before, now msgr.Counters, sendQueue, receiveQueue msgr.Throttle) traffic {
	return traffic{
		Sent: s.rate(before.MessagesSent, now.MessagesSent), Received: s.rate(before.MessagesReceived, now.MessagesReceived),
		byteRates: byteRates{s.rate(before.BytesSent, now.BytesSent), s.rate(before.BytesReceived, now.BytesReceived)},
		SendQueue: sendQueue, ReceiveQueue: receiveQueue,
	}
}

// rowLimits bound the tables of a report.
type rowLimits struct{ conns, peers, types int }

func newReport(before, now sample, most rowLimits) report {
	span := span(now.taken.Sub(before.taken))
	r := report{Time: now.taken, Name: now.status.Name, status: now.status}
	r.traffic = span.traffic(before.status.Counters, now.status.Counters, now.status.SendQueue, now.status.ReceiveQueue)
	r.Conns = span.connRows(before.conns, now.conns)
	r.Conns = r.Conns[:min(len(r.Conns), most.conns)]
	r.Paths = span.pathRows(before.sockets, now.sockets, r.Conns)
	r.Types = span.typeRows(before.status.Stats, now.status.Stats)
	r.Types = r.Types[:min(len(r.Types), most.types)]
	r.Peers = span.peerRows(before.members, now.members)
	r.Peers = r.Peers[:min(len(r.Peers), most.peers)]
	return r
}

// connRows puts the conns that are not open first, then those whose calls are slow, and then the busiest.
func (s span) connRows(before, now []conn) []connRow {
	old := map[msgr.ConnID]msgr.ConnStats{}
	for _, c := range before {
		old[c.ID] = c.ConnStats
	}
	rows := []connRow{}
	for _, c := range now {
		rows = append(rows, connRow{
			ID: c.ID, Peer: c.claimedName(), Identity: c.Peer.Identity, Remote: c.Socket.Remote,
			Target: c.Target, State: c.State, Stack: transport(c.Socket),
			CallTime: meanCallTime(old[c.ID], c.ConnStats), Calls: c.Calls, OldestCall: c.OldestCall,
			traffic: s.traffic(old[c.ID].Counters, c.Counters, c.SendQueue, c.ReceiveQueue),
			conn:    c,
		})
	}
	troubled := func(row connRow) int {
		if row.State == msgr.StateOpen.String() || row.State == msgr.StateStandby.String() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(rows, func(a, b connRow) int {
		return cmp.Or(troubled(b)-troubled(a), cmp.Compare(b.slowness(), a.slowness()),
			cmp.Compare(b.SentBytes+b.ReceivedBytes, a.SentBytes+a.ReceivedBytes),
			cmp.Compare(b.Sent+b.Received, a.Sent+a.Received))
	})
	return rows
}

func meanCallTime(before, now msgr.ConnStats) time.Duration {
	if now.EndedCalls <= before.EndedCalls {
		return 0
	}
	return time.Duration((now.CallSeconds - before.CallSeconds) / float64(now.EndedCalls-before.EndedCalls) * float64(time.Second))
}

// slowness is coarse, so that healthy conns keep their order.
func (r connRow) slowness() time.Duration {
	return max(r.CallTime, r.OldestCall).Truncate(10 * time.Millisecond)
}

// pathRows returns the paths under the given conns.
func (s span) pathRows(before, now []pathSocket, conns []connRow) []pathRow {
	type key struct {
		socket multipath.SocketID
		path   string
	}
	old := map[key]pathStats{}
	for _, socket := range before {
		for _, p := range socket.Paths {
			old[key{socket.ID, p.Path}] = p
		}
	}
	rows := []pathRow{}
	for _, c := range conns {
		i := slices.IndexFunc(now, func(socket pathSocket) bool { return socket.carries(c.conn) })
		if i < 0 {
			continue
		}
		for _, p := range now[i].Paths {
			was := old[key{now[i].ID, p.Path}]
			rows = append(rows, pathRow{
				Conn: c.ID, Path: p.Path, State: p.State, Policy: now[i].Policy.String(), Latency: p.Latency,
				byteRates: byteRates{s.rate(was.SentBytes, p.SentBytes), s.rate(was.ReceivedBytes, p.ReceivedBytes)},
			})
		}
	}
	return rows
}

func (r report) String() string {
	var text strings.Builder
	s := r.status
	fmt.Fprintf(&text, "%s  %s  conns %d (%d open)  faults %d  pool %s of %s\n", r.Time.Format(time.TimeOnly),
		cli.Text(r.Name), s.Conns, s.OpenConns, s.Faults, bytesize.About(s.Pool.InUseBytes), bytesize.About(s.Pool.MaxBytes))
	fmt.Fprintf(&text, "out %.0f msg/s, %s/s, queue %s    in %.0f msg/s, %s/s, queue %s, calls %s\n\n",
		r.Sent, bytesize.About(r.SentBytes), queue(r.SendQueue), r.Received, bytesize.About(r.ReceivedBytes), queue(r.ReceiveQueue),
		inProgress(s.Serving, s.OldestServing))

	if len(r.Peers) > 0 {
		_ = showPeerRows(&text, r.Peers) // A Builder never fails.
		text.WriteString("\n")
	}
	conns := cli.NewTable(&text, "CONN", "PEER", "STATE", "PING", "CALL TIME", "CALLS (OLDEST)",
		"MSG/S OUT", "IN", "BYTES/S OUT", "IN", "QUEUE OUT", "IN", "STACK", "ADDRESS")
	for _, c := range r.Conns {
		conns.Row(c.ID, c.conn.name(), c.State, latency(c.Ping), latency(c.CallTime), inProgress(c.Calls, c.OldestCall),
			int(c.Sent), int(c.Received), bytesize.About(c.SentBytes), bytesize.About(c.ReceivedBytes),
			c.SendQueue.Messages, c.ReceiveQueue.Messages, c.Stack, c.conn.address())
	}
	_ = conns.Flush()
	if len(r.Types) > 0 {
		text.WriteString("\n")
		_ = showTypes(&text, r.Types)
	}
	if len(r.Paths) > 0 {
		text.WriteString("\n")
		paths := cli.NewTable(&text, "CONN", "PATH", "STATE", "LATENCY", "BYTES/S OUT", "IN", "POLICY")
		for _, p := range r.Paths {
			paths.Row(p.Conn, p.Path, p.State, latency(p.Latency), bytesize.About(p.SentBytes), bytesize.About(p.ReceivedBytes), p.Policy)
		}
		_ = paths.Flush()
	}
	return text.String()
}
