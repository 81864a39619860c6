package msgr

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file says what reports call a message. A name is looked up only as one is made.

// otherLabel stands for all the types that have no stats of their own.
const otherLabel = "other"

// checkTypeNames sees that no two types, named or not, have the same label.
func checkTypeNames(names map[MessageType]string) error {
	taken := map[string]bool{otherLabel: true}
	for _, t := range slices.Sorted(maps.Keys(names)) {
		name := names[t]
		switch first, _ := utf8.DecodeRuneInString(name); {
		case !unicode.IsLetter(first) || !utf8.ValidString(name) || len(name) > insight.MaxName:
			return fmt.Errorf("msgr: Config.TypeNames[%d] is %q, and must begin with a letter, and be at most %d bytes of UTF-8", t, name, insight.MaxName)
		case taken[name]:
			return fmt.Errorf("msgr: Config.TypeNames[%d] is %q, which is taken", t, name)
		}
		taken[name] = true
	}
	return nil
}

// label is a type's name, or else its number.
func label(t MessageType, name string) string { return cmp.Or(name, strconv.Itoa(int(t))) }

// typeName returns the name of a gRPC request's method, or else that of the type, or "".
func (m *Messenger) typeName(t MessageType, front []byte) string {
	return cmp.Or(string(insight.Method(t, front)), m.config.TypeNames[t])
}

// typeName may be called on any goroutine, with no reference to the request.
func (r *request) typeName() string {
	var front []byte
	if insight.IsRPC(r.in.messageType) && r.in.tryRetain() {
		defer r.in.drop(applicationRef)
		front = r.in.Front
	}
	return r.in.conn.messenger.typeName(r.in.messageType, front)
}

// rpcFront is for whoever holds the request. Any other's Front is left alone, since its handler may be changing it.
func (r *request) rpcFront() []byte {
	if insight.IsRPC(r.in.messageType) {
		return r.in.Front
	}
	return nil
}

// sentTypeName is for a message of ours. A request knows its method for as long as its call lasts.
func (d *driver) sentTypeName(h *wire.Header) string {
	var front []byte
	if k, ok := d.calls.table.Find(h.TID); ok && h.Kind.Base().IsCall() {
		front = k.front
	}
	return d.conn.messenger.typeName(MessageType(h.Type), front)
}
