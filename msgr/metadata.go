package msgr

import (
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

// hasOwnMetadata reports whether m has metadata to send. What a message arrived with is
// for this end alone, so it stays behind when the message, or a copy of it, is forwarded or echoed.
func (m *Message) hasOwnMetadata() bool {
	if len(m.Metadata) == 0 {
		return false
	}
	return m.in == nil || reflect.ValueOf(m.Metadata).UnsafePointer() != reflect.ValueOf(m.in.metadata).UnsafePointer()
}
