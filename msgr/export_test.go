package msgr

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// SpeakAsReleased makes a messenger that has no conn yet offer only the extensions of the
// first release.
func (m *Messenger) SpeakAsReleased() { m.protocol.Extensions &= wire.ExtLevels - 1 }
