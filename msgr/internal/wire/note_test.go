package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

func FuzzNote(f *testing.F) {
	f.Add(wire.Note{Op: wire.OpGrant, Level: wire.LevelAnswer, Bytes: 1 << 20, Messages: 3}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		note, rest, err := wire.ParseNote(b)
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.Equal(t, b, append(note.Append(nil), rest...))
	})
}

func FuzzBegin(f *testing.F) {
	f.Add((&wire.Begin{ID: 1, Header: wire.Header{Type: 2, Level: wire.LevelNested1}, Lens: [3]uint32{1, 0, 1 << 20}}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second wire.Begin
		if err := first.Parse(b); err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.NoError(t, second.Parse(first.Append(nil)))
		require.Equal(t, first, second)
	})
}
