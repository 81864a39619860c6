package msgr

// RenewKeysAfter sets how many bytes a key seals, for a messenger that has no conn yet.
func (m *Messenger) RenewKeysAfter(bytes uint64) { m.protocol.KeyBytes = bytes }

// PassForCeph makes a messenger that has no conn yet offer no extension.
func (m *Messenger) PassForCeph() { m.protocol.Extensions = 0 }
