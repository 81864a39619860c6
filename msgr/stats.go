package msgr

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A ConnState is what a conn is doing about its socket.
type ConnState uint8

const (
	// StateStandby has no socket, and no reason to dial.
	StateStandby = ConnState(proto.Standby)
	// StateDialling is dialling, or in its handshake.
	StateDialling = ConnState(proto.Dialling)
	// StateBackoff is waiting to dial again.
	StateBackoff = ConnState(proto.Backoff)
	// StateOpen is carrying messages.
	StateOpen = ConnState(proto.Open)
	// StateClosed has ended.
	StateClosed = ConnState(proto.Closed)
)

// String returns the state's name, such as "open".
func (s ConnState) String() string {
	return enumName(s, "standby", "dialling", "backoff", "open", "closed")
}

// MarshalText returns the same as String.
func (s ConnState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText undoes MarshalText.
func (s *ConnState) UnmarshalText(text []byte) error {
	state, known := parseEnum[ConnState](string(text))
	if !known {
		return fmt.Errorf("msgr: %q is not a conn's state", text)
	}
	*s = state
	return nil
}

// Counters only ever rise. Bytes are those of payloads.
type Counters struct {
	// MessagesSent and BytesSent count what was queued to be sent, once each.
	MessagesSent     uint64 `json:"messages_sent"`
	BytesSent        uint64 `json:"bytes_sent"`
	MessagesReceived uint64 `json:"messages_received"`
	BytesReceived    uint64 `json:"bytes_received"`

	Faults       uint64 `json:"faults"`        // sockets lost or refused
	Reconnects   uint64 `json:"reconnects"`    // sessions resumed
	RemoteResets uint64 `json:"remote_resets"` // sessions that the peer lost
	Replayed     uint64 `json:"replayed"`      // messages written again
	Duplicates   uint64 `json:"duplicates"`    // messages received again, and dropped
	Unacked      uint64 `json:"unacked"`       // messages given up at a reset

	Pauses         uint64 `json:"pauses"`          // times that a throttle held the peer back
	Stalls         uint64 `json:"stalls"`          // waits for room in which none came free for 5 s
	Unhandled      uint64 `json:"unhandled"`       // messages that nothing handles
	DispatchErrors uint64 `json:"dispatch_errors"` // other errors from dispatchers
	LateReplies    uint64 `json:"late_replies"`    // answers to calls that had given up
	Shed           uint64 `json:"shed"`            // the peer's calls that were not run, since nobody waited for them
	Refused        uint64 `json:"refused"`         // the peer's calls that were not run, since we were overloaded
}

func (c *Counters) add(more Counters) {
	c.MessagesSent += more.MessagesSent
	c.BytesSent += more.BytesSent
	c.MessagesReceived += more.MessagesReceived
	c.BytesReceived += more.BytesReceived
	c.Faults += more.Faults
	c.Reconnects += more.Reconnects
	c.RemoteResets += more.RemoteResets
	c.Replayed += more.Replayed
	c.Duplicates += more.Duplicates
	c.Unacked += more.Unacked
	c.Pauses += more.Pauses
	c.Stalls += more.Stalls
	c.Unhandled += more.Unhandled
	c.DispatchErrors += more.DispatchErrors
	c.LateReplies += more.LateReplies
	c.Shed += more.Shed
	c.Refused += more.Refused
}

// CallStats describes the calls and streams that are in progress.
type CallStats struct {
	// Calls counts ours, and Serving the peers', until they are released.
	Calls   int `json:"calls"`
	Serving int `json:"serving"`
	// OldestServing is the age of the oldest of the peers' that is no stream, to within half a second.
	OldestServing time.Duration `json:"oldest_serving_ns"`
}

// ConnStats is a snapshot of a conn, as of its loop's last turn.
type ConnStats struct {
	ID ConnID `json:"id"`
	// Target is the address that the conn dials, or that its peer gave.
	Target string    `json:"target"`
	State  ConnState `json:"state"`
	Peer   Peer      `json:"peer"`
	// Socket describes the last socket that was open.
	Socket SocketInfo `json:"socket"`
	// SendQueue is what is queued or unacknowledged, and AwaitingAck how many
	// of those messages have been written.
	SendQueue   Throttle `json:"send_queue"`
	AwaitingAck int      `json:"awaiting_ack"`
	// ReceiveQueue is what is waiting for dispatch, in dispatch or retained.
	ReceiveQueue Throttle `json:"receive_queue"`
	CallStats
	// EndedCalls counts our calls, streams aside, and CallSeconds is the time that they took. They
	// are zero without Config.MeasureTypes.
	EndedCalls  uint64  `json:"ended_calls,omitempty"`
	CallSeconds float64 `json:"call_seconds,omitempty"`
	LastError   string  `json:"last_error,omitempty"`
	Counters
}

// Stats returns a snapshot of the conn. It does not wait for the loop, and so may be a turn behind: a
// call that has just returned may still be counted.
func (c *Conn) Stats() ConnStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := &c.status
	stats := ConnStats{
		ID: c.id, Target: c.target, State: status.state, Peer: status.peer, Socket: status.info,
		SendQueue: Throttle(c.outbox.Held()), AwaitingAck: status.unacked, Counters: status.counters,
		ReceiveQueue: Throttle(status.held.Beyond(c.mail.releasedLoad)),
		CallStats:    CallStats{Calls: status.calls + c.mail.nStarted, Serving: c.servingLocked()},
	}
	if stats.Serving > 0 && status.oldestCall != 0 {
		stats.OldestServing = c.messenger.now() - status.oldestCall
	}
	stats.Unhandled, stats.DispatchErrors = c.tally.unhandled.Load(), c.tally.failed.Load()
	stats.Shed, stats.Refused = c.tally.shed.Load(), c.tally.refused.Load()
	stats.EndedCalls, stats.CallSeconds = c.tally.endedCalls.Load(), float64(c.tally.callTime.Load())*time.Microsecond.Seconds()
	if status.lastErr != nil {
		stats.LastError = status.lastErr.Error()
	}
	return stats
}

// Stats is a snapshot of a messenger. Its counters include conns that have ended.
type Stats struct {
	Name         Name   `json:"name"`
	Conns        int    `json:"conns"`         // that have not ended
	OpenConns    int    `json:"open_conns"`    // of those, with an open socket
	CreatedConns uint64 `json:"created_conns"` // ever
	// Rejected counts accepted sockets that failed before they had a conn.
	Rejected uint64 `json:"rejected"`
	// Probes counts those that hung up before they sent a byte, as a readiness
	// probe does. They are not among the rejected.
	Probes uint64 `json:"probes"`
	// Spills counts the payloads that were put in the Go heap, since the pool was full.
	Spills uint64 `json:"spills"`
	// SendQueue and ReceiveQueue are what the messenger's throttles hold.
	SendQueue    Throttle `json:"send_queue"`
	ReceiveQueue Throttle `json:"receive_queue"`
	// Budgeted is the bytes that all budgets have given to conns and streams, used or only promised.
	Budgeted int `json:"budgeted"`
	CallStats
	Counters
	Loops []eventloop.Stats `json:"loops"`
	Pool  chunkpool.Stats   `json:"pool"`
	// Served and Called are empty without Config.MeasureTypes. They are in order of type,
	// and then of method.
	Served []ServedStats `json:"served,omitempty"`
	Called []CalledStats `json:"called,omitempty"`
}

// Stats returns a snapshot of the messenger. It does not wait for the loops.
func (m *Messenger) Stats() Stats {
	stats := Stats{Name: m.config.Name, Pool: m.pool.Stats(), Spills: m.spills.Load(), Budgeted: m.overdraft.Total()}
	for _, loop := range m.loops.Loops() {
		stats.Loops = append(stats.Loops, loop.Stats())
		stats.Rejected += m.workers[loop].handshakes.rejected.Load()
		stats.Probes += m.workers[loop].handshakes.probes.Load()
	}
	if m.config.MeasureTypes {
		stats.Served, stats.Called = m.typeStats()
	}
	m.mu.Lock()
	stats.Counters, stats.Conns, stats.CreatedConns = m.retired, len(m.byKey)+len(m.vacated), uint64(m.lastID)
	conns := slices.Collect(maps.Keys(m.all))
	m.mu.Unlock()
	for _, c := range conns {
		conn := c.Stats()
		stats.add(conn.Counters)
		stats.SendQueue, stats.ReceiveQueue = stats.SendQueue.plus(conn.SendQueue), stats.ReceiveQueue.plus(conn.ReceiveQueue)
		stats.Calls, stats.Serving = stats.Calls+conn.Calls, stats.Serving+conn.Serving
		stats.OldestServing = max(stats.OldestServing, conn.OldestServing)
		if conn.State == StateOpen {
			stats.OpenConns++
		}
	}
	return stats
}
