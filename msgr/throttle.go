package msgr

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A Throttle bounds a queue by the bytes of its payloads and by their number.
// A message that is larger than Bytes still passes, alone.
type Throttle struct {
	Bytes    int `json:"bytes"`
	Messages int `json:"messages"`
}

func (t *Throttle) fill(name string, fallback Throttle) error {
	return errors.Join(
		setting(name+".Bytes", &t.Bytes, fallback.Bytes, room.MaxBytes),
		setting(name+".Messages", &t.Messages, fallback.Messages, room.MaxMessages),
	)
}
