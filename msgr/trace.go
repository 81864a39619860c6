package msgr

import (
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A TraceKind says what a Trace is about.
type TraceKind uint8

const (
	// TraceQueued is a message that the loop has taken from its sender.
	TraceQueued TraceKind = iota + 1
	// TraceSent is a message that has left the send queue: written on a lossy
	// conn, and acknowledged on a lossless one.
	TraceSent
	// TraceReceived is a message that has arrived, before it is dispatched.
	TraceReceived
	// TraceRejected is an accepted socket that failed before it had a conn.
	TraceRejected
)

// String returns the kind's name, such as "received".
func (k TraceKind) String() string { return enumName(k, "", "queued", "sent", "received", "rejected") }

// A Trace is one step in the life of a message, or the end of a socket.
type Trace struct {
	Kind TraceKind

	// These describe a message. Seq is its number in the session, and is zero
	// until it has been written. TypeName is as in [CallInfo]; a gRPC request whose call has
	// ended before TraceSent has none there.
	Conn     *Conn
	Type     MessageType
	TypeName string
	Priority Priority
	TID      TID
	Seq      uint64
	Size     int

	// These describe a rejected socket.
	Remote netip.AddrPort
	Err    error
}

// trace calls Config.Trace, which is set.
func (w *worker) trace(traces ...Trace) {
	w.apart(func() {
		for _, t := range traces {
			w.messenger.config.Trace(t)
		}
	})
}

func (d *driver) traceAll(kind TraceKind, messages *proto.Envelopes) {
	if d.worker.tracing && !messages.Empty() {
		d.traceEach(kind, messages)
	}
}

func (d *driver) traceEach(kind TraceKind, messages *proto.Envelopes) {
	var traces []Trace
	for n := messages.First(); n != nil; n = n.Next() {
		h := &n.Item.Header
		if withdrawn := kind == TraceSent && h.Seq == 0; !withdrawn && !h.Kind.IsSignal() {
			traces = append(traces, d.traceOf(kind, h, d.sentTypeName(h), n.Item.Size()))
		}
	}
	d.worker.trace(traces...)
}

func (d *driver) traceReceived(m *proto.Incoming, md Metadata) {
	front := m.Segments[0]
	if md != nil {
		front = wire.SkipMetadata(front)
	}
	d.worker.trace(d.traceOf(TraceReceived, &m.Header, d.conn.messenger.typeName(MessageType(m.Header.Type), front), m.Size()))
}

func (d *driver) traceOf(kind TraceKind, h *wire.Header, name string, size int) Trace {
	return Trace{
		Kind: kind, Conn: d.conn, Type: MessageType(h.Type), TypeName: name, Priority: priorityOf(h),
		TID: TID(h.TID), Seq: uint64(h.Seq), Size: size,
	}
}
