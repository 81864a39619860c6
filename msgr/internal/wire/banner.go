package wire

import (
	"bytes"
	"errors"
)

// BannerFeatures are the capabilities that a banner offers or requires.
type BannerFeatures uint64

// The banner's feature bits.
const (
	BannerRevision1   BannerFeatures = 1 << 0
	BannerCompression BannerFeatures = 1 << 1
)

const (
	bannerMagic = "ceph v2\n"
	// BannerStartSize is the size of the magic and the length after it.
	BannerStartSize = len(bannerMagic) + 2

	bannerBodySize    = 16
	maxBannerBodySize = 1024
)

// Peers that speak something near msgr2 get errors that name it.
var (
	ErrMsgr1    = errors.New("the peer speaks only Ceph's older msgr1 protocol: use its msgr2 port, which is 3300 on a monitor")
	ErrRDMAPeer = errors.New("the peer speaks RDMA on this port, and this end speaks TCP: use the same stack at both ends")
)

// Banner is the first thing that each side sends.
type Banner struct{ Supported, Required BannerFeatures }

// Append encodes the banner.
func (b Banner) Append(dst []byte) []byte {
	dst = le.AppendUint16(append(dst, bannerMagic...), bannerBodySize)
	return le.AppendUint64(le.AppendUint64(dst, uint64(b.Supported)), uint64(b.Required))
}

// ParseBannerStart checks the first BannerStartSize bytes of a stream, and
// returns the size of the rest of the banner.
func ParseBannerStart(b []byte) (int, error) {
	switch {
	case bytes.HasPrefix(b, []byte("ceph v027")):
		return 0, ErrMsgr1
	case b[4] == ':' && len(bytes.Trim(b[:4], "0123456789abcdef")) == 0:
		return 0, ErrRDMAPeer // The record that opens an RDMA set-up starts with a LID.
	case !bytes.HasPrefix(b, []byte(bannerMagic)):
		return 0, Malformed("the peer opened with %q, not a msgr2 banner", b)
	}
	n := int(le.Uint16(b[len(bannerMagic):]))
	if n < bannerBodySize || n > maxBannerBodySize {
		return 0, Malformed("the banner claims %d bytes", n)
	}
	return n, nil
}

// ParseBanner parses the rest of a banner.
func ParseBanner(b []byte) Banner {
	return Banner{BannerFeatures(le.Uint64(b)), BannerFeatures(le.Uint64(b[8:]))}
}
