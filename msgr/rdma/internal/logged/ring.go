package logged

import (
	"fmt"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

// MaxOrder bounds a ring at 256 MiB, and its dump at about twice that.
const MaxOrder = 22

// A record is an entry as the ring keeps it: one cache line, with no pointers.
type record struct {
	id              uint64
	posted, polled  instant
	deviceCompleted time.Duration
	qp              verbs.QPNumber
	bytes           uint32
	op              verbs.Op
	status          verbs.Status
	unsignalled     bool
}

// An instant is a reading of both clocks. The device's is zero if unknown.
type instant struct{ host, device time.Duration }

// A Ring keeps one device's latest completions. It is safe for concurrent use.
type Ring struct {
	start time.Time

	mu      sync.Mutex
	memory  []byte
	records []record // record n is at n modulo the length; nil once closed
	first   uint64   // the oldest that has not been cleared
	next    uint64
}

// NewRing returns a ring of 2^order entries. Its memory is mapped, because the
// Go heap ends the program when it has none to give.
func NewRing(order int) (*Ring, error) {
	if order < 0 || order > MaxOrder {
		return nil, fmt.Errorf("the order is %d, and must be from 0 to %d", order, MaxOrder)
	}
	size := int(unsafe.Sizeof(record{})) << order
	memory, err := mapMemory(size)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes: %w", size, err)
	}
	return &Ring{start: time.Now(), memory: memory, records: unsafe.Slice((*record)(unsafe.Pointer(&memory[0])), 1<<order)}, nil
}

// Close frees the ring, which is empty from then on.
func (r *Ring) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.memory != nil {
		unmapMemory(r.memory)
	}
	r.memory, r.records = nil, nil
}

// Clear forgets the entries so far.
func (r *Ring) Clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.first = r.next
}

func (r *Ring) add(records []record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.records == nil {
		return
	}
	for i := range records {
		*r.at(r.next) = records[i]
		r.next++
	}
}

func (r *Ring) at(seq uint64) *record { return &r.records[seq&uint64(len(r.records)-1)] }

// oldest returns the first entry that the ring still has.
func (r *Ring) oldest() uint64 {
	return max(r.first, r.next-min(r.next, uint64(len(r.records))))
}

// copyStep is how many entries Dump copies before it lets the loops in.
const copyStep = 4096

// Dump returns the entries, with the labels left for the caller to fill in.
func (r *Ring) Dump() wrlog.Dump {
	r.mu.Lock()
	capacity := len(r.records)
	r.mu.Unlock()
	copied := make([]record, capacity)

	// The copy goes from newest to oldest, and ends where it meets the writers.
	r.mu.Lock()
	end := r.next
	seq, i := end, capacity
	for seq > r.oldest() {
		seq, i = seq-1, i-1
		copied[i] = *r.at(seq)
		if i%copyStep == 0 {
			r.mu.Unlock()
			runtime.Gosched()
			r.mu.Lock()
		}
	}
	r.mu.Unlock()

	entries := make([]wrlog.Entry, end-seq)
	for n := range entries {
		entries[n] = copied[i+n].entry(seq + uint64(n))
	}
	return wrlog.Dump{Start: r.start, Capacity: capacity, Entries: entries}
}

var opcodes = [...]wrlog.Opcode{verbs.OpSend: wrlog.OpSend, verbs.OpReceive: wrlog.OpRecv, verbs.OpRead: wrlog.OpRead}

func (r *record) entry(seq uint64) wrlog.Entry {
	e := wrlog.Entry{
		Seq: seq, QueuePair: uint32(r.qp), Opcode: opcodes[r.op], ID: r.id, Bytes: int(r.bytes), Unsignalled: r.unsignalled,
		Posted: r.posted.host, Polled: r.polled.host, PostToPoll: r.polled.host - r.posted.host,
		DevicePosted: r.posted.device, DeviceCompleted: r.deviceCompleted, DevicePolled: r.polled.device,
	}
	if r.status != verbs.Success {
		e.Error = r.status.String()
	}
	// The wait is not known if the device's clock wrapped round during it.
	if r.deviceCompleted != 0 && r.deviceCompleted <= r.polled.device {
		e.CQWait = new(r.polled.device - r.deviceCompleted)
	}
	return e
}
