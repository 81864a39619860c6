package rdma

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Stats is a snapshot of a Network's counters.
type Stats struct {
	// Registrations is how many ranges are registered or exposed, and PinnedBytes
	// what they count against the memlock limit.
	Registrations int `json:"registrations"`
	PinnedBytes   int `json:"pinned_bytes"`
	// RegistrationsMade is how often the providers have registered memory, by their
	// own count. On a card each is a system call.
	RegistrationsMade uint64 `json:"registrations_made"`
	// Fallbacks is the sockets that got TCP.
	Fallbacks uint64 `json:"fallbacks"`
	// Traffic is the sum over all devices.
	Traffic
}

// DeviceStats is a snapshot of one device's counters. They go on from where they
// were if it is removed and comes back.
type DeviceStats struct {
	Provider Provider `json:"provider"`
	Device   string   `json:"device"`
	Traffic
}

// Traffic counts what sockets have done.
type Traffic struct {
	// Sockets is how many have a queue pair, those being set up or closed included.
	Sockets int `json:"sockets"`
	// ExtraCredits is the credits that they have been lent, above their floors.
	ExtraCredits int `json:"extra_credits"`

	// BytesReceived is what has arrived in ChunksReceived sends. Bytes fetched by
	// READ are counted apart.
	BytesReceived  uint64 `json:"bytes_received"`
	ChunksReceived uint64 `json:"chunks_received"`
	BulkBytes      uint64 `json:"bulk_bytes"`
	BulkReads      uint64 `json:"bulk_reads"`
	FINs           uint64 `json:"fins"`
	// Reads counts calls to read a socket, and Notifies the times that a socket
	// asked for its reader to be called.
	Reads    uint64 `json:"reads"`
	Notifies uint64 `json:"notifies"`

	// BytesSent is all that Write has taken.
	BytesSent uint64 `json:"bytes_sent"`
	// Of Sends, RunsSent offered bytes for the peer to READ, and ControlSends
	// carried only credits or a FIN.
	Sends        uint64 `json:"sends"`
	RunsSent     uint64 `json:"runs_sent"`
	ControlSends uint64 `json:"control_sends"`
	// WindowBinds is the runs that were exposed through a memory window.
	WindowBinds uint64 `json:"window_binds"`
	// PullUps is the sends copied into one buffer for being short or in too many
	// pieces.
	PullUps     uint64 `json:"pull_ups"`
	PullUpBytes uint64 `json:"pull_up_bytes"`
	// Copies is the sends, receives and READs that were copied because their memory
	// was not registered: it was lent from the Go heap, or past the memlock budget.
	Copies      uint64 `json:"copies"`
	CopiedBytes uint64 `json:"copied_bytes"`
	// Stalls is the writes that had to wait, for credit or for room.
	Stalls uint64 `json:"stalls"`

	// Moves is the sockets that went to a loop other than their completion queue's.
	Moves uint64 `json:"moves"`
	// Faults is the sockets that ended with no close at either end.
	Faults uint64 `json:"faults"`
}

// counters are one loop's on one device, so that no two loops write to one cache line.
type counters struct {
	sockets, extraCredits atomic.Int64

	bytesReceived, chunksReceived, bulkBytes, bulkReads, fins, reads, notifies atomic.Uint64
	bytesSent, sends, runsSent, controlSends, pullUps, pullUpBytes             atomic.Uint64
	copies, copiedBytes, stalls, moves, faults, windowBinds                    atomic.Uint64

	_ [64]byte
}

func (c *counters) copied(n int) {
	c.copies.Add(1)
	c.copiedBytes.Add(uint64(n))
}

func (t *Traffic) add(loops []counters) {
	for i := range loops {
		c := &loops[i]
		t.Sockets += int(c.sockets.Load())
		t.ExtraCredits += int(c.extraCredits.Load())
		t.BytesReceived += c.bytesReceived.Load()
		t.ChunksReceived += c.chunksReceived.Load()
		t.BulkBytes += c.bulkBytes.Load()
		t.BulkReads += c.bulkReads.Load()
		t.FINs += c.fins.Load()
		t.Reads += c.reads.Load()
		t.Notifies += c.notifies.Load()
		t.BytesSent += c.bytesSent.Load()
		t.Sends += c.sends.Load()
		t.RunsSent += c.runsSent.Load()
		t.ControlSends += c.controlSends.Load()
		t.WindowBinds += c.windowBinds.Load()
		t.PullUps += c.pullUps.Load()
		t.PullUpBytes += c.pullUpBytes.Load()
		t.Copies += c.copies.Load()
		t.CopiedBytes += c.copiedBytes.Load()
		t.Stalls += c.stalls.Load()
		t.Moves += c.moves.Load()
		t.Faults += c.faults.Load()
	}
}

// A ledger has the counters of each device that a Network has used.
type ledger struct {
	mu      sync.Mutex
	devices map[deviceName][]counters // by the worker's index
}

func (l *ledger) open(name deviceName, loops int) []counters {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.devices == nil {
		l.devices = map[deviceName][]counters{}
	}
	if l.devices[name] == nil {
		l.devices[name] = make([]counters, loops)
	}
	return l.devices[name]
}

func (l *ledger) all() map[deviceName][]counters {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.devices)
}

// Stats returns the network's counters. Any goroutine may call it.
func (n *Network) Stats() Stats {
	s := Stats{Registrations: int(n.registrations.Load()), PinnedBytes: n.budget.pinned(), Fallbacks: n.fallbacks.Load()}
	for _, p := range []Provider{Verbs, SHM} {
		if provider, err := n.provider(p); err == nil {
			s.RegistrationsMade += provider.RegistrationsMade()
		}
	}
	for _, loops := range n.ledger.all() {
		s.add(loops)
	}
	return s
}

// DeviceStats returns the counters of each device that has been used, by provider
// and name. Any goroutine may call it.
func (n *Network) DeviceStats() (all []DeviceStats) {
	for name, loops := range n.ledger.all() {
		s := DeviceStats{Provider: name.provider, Device: name.name}
		s.add(loops)
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b DeviceStats) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Device, b.Device))
	})
	return all
}
