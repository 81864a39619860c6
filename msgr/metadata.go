package msgr

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Metadata is what travels beside a call's request, its answer, or a message of its
// stream: a trace's id, say, or a token. Keys and values may hold any bytes.
type Metadata map[string][]string

// Get returns a key's first value, or "".
func (md Metadata) Get(key string) string {
	if values := md[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// A message's metadata has at most MaxMetadataValues values, which with their keys and
// 4 bytes each come to at most MaxMetadata. It counts towards the message's size.
const (
	MaxMetadata       = wire.MaxMetadata
	MaxMetadataValues = wire.MaxMetadataValues
)

var errOneWayMetadata = errors.New("msgr: only calls, their answers and their streams carry metadata")

// prependMetadata returns a front that starts with the metadata.
func prependMetadata(md Metadata, front []byte) ([]byte, error) {
	size, values := wire.MeasureMetadata(md)
	if size > MaxMetadata || values > MaxMetadataValues {
		return nil, fmt.Errorf("msgr: %w: its metadata has %d bytes in %d values, and the limits are %d and %d",
			ErrTooLarge, size, values, MaxMetadata, MaxMetadataValues)
	}
	return append(wire.AppendMetadata(make([]byte, 0, size+len(front)), md), front...), nil
}

// hasOwnMetadata reports whether m has metadata to send. What a message arrived with is
// for this end alone, so it stays behind when the message, or a copy of it, is forwarded or echoed.
func (m *Message) hasOwnMetadata() bool {
	if len(m.Metadata) == 0 {
		return false
	}
	return m.in == nil || reflect.ValueOf(m.Metadata).UnsafePointer() != reflect.ValueOf(m.in.metadata).UnsafePointer()
}

// encodeMetadata returns a message that is the same as m, but has any metadata in its front.
func (m *Message) encodeMetadata(kind *wire.Kind) (encoded Message, err error) {
	encoded = *m
	encoded.Metadata = nil
	switch {
	case !m.hasOwnMetadata():
	case *kind == wire.KindPlain:
		err = errOneWayMetadata
	default:
		*kind |= wire.WithMetadata
		encoded.Front, err = prependMetadata(m.Metadata, m.Front)
	}
	return encoded, err
}

// checkPeerTakes refuses an answer that the peer would not understand. For a request only
// the session can tell, since the conn may not have opened yet.
func (c *Conn) checkPeerTakes(o *sendOptions) error {
	if !o.kind.HasMetadata() || o.answers == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.status.peerHasLevels {
		return errPeerTooOld
	}
	return nil
}
