package rdma

import "sync/atomic"

// Stats is a snapshot of a Network's counters.
type Stats struct {
	// Sockets is how many have a queue pair, those being set up or closed included.
	Sockets int `json:"sockets"`
	// Registrations is how many ranges are registered or exposed, and PinnedBytes
	// what they count against the memlock limit.
	Registrations int `json:"registrations"`
	PinnedBytes   int `json:"pinned_bytes"`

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
	// Fallbacks is the sockets that got TCP.
	Fallbacks uint64 `json:"fallbacks"`
	// Faults is the sockets that ended with no close at either end.
	Faults uint64 `json:"faults"`
}

// counters are one loop's, so that no two loops write to one cache line.
type counters struct {
	sockets atomic.Int64

	bytesReceived, chunksReceived, bulkBytes, bulkReads, fins, reads, notifies atomic.Uint64
	bytesSent, sends, runsSent, controlSends, pullUps, pullUpBytes             atomic.Uint64
	copies, copiedBytes, stalls, moves, fallbacks, faults                      atomic.Uint64

	_ [64]byte
}

func (c *counters) copied(n int) {
	c.copies.Add(1)
	c.copiedBytes.Add(uint64(n))
}

// Stats returns the network's counters. Any goroutine may call it.
func (n *Network) Stats() Stats {
	s := Stats{Registrations: int(n.registrations.Load()), PinnedBytes: n.budget.pinned()}
	for _, w := range n.workers {
		c := &w.counts
		s.Sockets += int(c.sockets.Load())
		s.BytesReceived += c.bytesReceived.Load()
		s.ChunksReceived += c.chunksReceived.Load()
		s.BulkBytes += c.bulkBytes.Load()
		s.BulkReads += c.bulkReads.Load()
		s.FINs += c.fins.Load()
		s.Reads += c.reads.Load()
		s.Notifies += c.notifies.Load()
		s.BytesSent += c.bytesSent.Load()
		s.Sends += c.sends.Load()
		s.RunsSent += c.runsSent.Load()
		s.ControlSends += c.controlSends.Load()
		s.PullUps += c.pullUps.Load()
		s.PullUpBytes += c.pullUpBytes.Load()
		s.Copies += c.copies.Load()
		s.CopiedBytes += c.copiedBytes.Load()
		s.Stalls += c.stalls.Load()
		s.Moves += c.moves.Load()
		s.Fallbacks += c.fallbacks.Load()
		s.Faults += c.faults.Load()
	}
	return s
}
