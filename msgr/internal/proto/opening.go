package proto

// Banner returns the bytes that every link begins with, before it has heard from
// its peer.
func (c *Config) Banner() []byte { return (&Link{config: c}).ownBanner().Append(nil) }

// Silent reports whether the peer has yet to send its first byte.
func (l *Link) Silent() bool { return l.shake != nil && !l.shake.signed && len(l.shake.received) == 0 }
