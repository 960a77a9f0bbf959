package importer

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestProbeChoosesByTheLink(t *testing.T) {
	const mbit, mb = 1e6 / 8, 1e6
	for name, c := range map[string]struct {
		rate      float64
		roundTrip time.Duration
		burst     int64 // bytes that a shaper lets through at once
		refills   bool  // the burst is there again for each piece
		hiccups   int   // pieces that a busy processor delays
		others    int64 // bytes of other uploads that each piece queues behind
		size      int64
		delta     bool
		most      int64 // bytes spent on finding out
	}{
		"an uplink":                    {rate: 20 * mbit, roundTrip: time.Millisecond, size: 1.1 * mb, delta: true, most: 64 << 10},
		"Wi-Fi":                        {rate: 20 * mbit, roundTrip: 4 * time.Millisecond, size: 5 * mb, delta: true, most: 80 << 10},
		"a distant uplink":             {rate: 20 * mbit, roundTrip: 30 * time.Millisecond, size: 60 * mb, delta: true, most: 400 << 10},
		"an uplink with a burst":       {rate: 20 * mbit, roundTrip: time.Millisecond, burst: 256 << 10, size: 13 * mb, delta: true, most: 1.5 * mb},
		"a program, 16 ms away":        {rate: 20 * mbit, roundTrip: 16 * time.Millisecond, size: 4.8 * mb, delta: true, most: 210 << 10},
		"dependencies, 37 ms away":     {rate: 20 * mbit, roundTrip: 37 * time.Millisecond, size: 12.9 * mb, delta: true, most: 480 << 10},
		"a shaped uplink, 16 ms away":  {rate: 20 * mbit, roundTrip: 16 * time.Millisecond, burst: 16 << 10, refills: true, size: 4.8 * mb, delta: true, most: 350 << 10},
		"another continent":            {rate: 20 * mbit, roundTrip: 150 * time.Millisecond, size: 60 * mb, delta: true, most: 2 * mb},
		"a shared uplink":              {rate: 20 * mbit, roundTrip: time.Millisecond, others: chunkSize, size: 5 * mb, delta: true, most: 80 << 10},
		"a shared 100 Mbit":            {rate: 100 * mbit, roundTrip: time.Millisecond, others: chunkSize, size: 10 * mb},
		"a gigabit":                    {rate: 1000 * mbit, roundTrip: time.Millisecond, size: 60 * mb},
		"a gigabit and a busy machine": {rate: 1000 * mbit, roundTrip: time.Millisecond, hiccups: 2, size: 60 * mb},
		"a distant gigabit":            {rate: 1000 * mbit, roundTrip: 30 * time.Millisecond, size: 5 * mb},
		"100 Mbit":                     {rate: 100 * mbit, roundTrip: time.Millisecond, size: 10 * mb},
	} {
		p := probe{size: c.size, roundTrip: c.roundTrip, left: c.size}
		var delta bool
		var waited time.Duration
		for size := p.piece(); size > 0 && !delta; size = p.piece() {
			free := min(size, c.burst)
			took := c.roundTrip + timeFor(c.others+size-free, c.rate)
			if !c.refills {
				c.burst -= free
			}
			c.hiccups--
			if c.hiccups >= 0 {
				took += 50 * time.Millisecond
			}
			delta, waited = p.record(size, c.others+size, took), waited+c.roundTrip
		}
		if spent := c.size - p.left; delta != c.delta || (delta && spent > c.most) {
			t.Errorf("%s: delta is %t after %d bytes", name, delta, spent)
		}
		if !delta && waited > max(2*c.roundTrip, timeFor(c.size, c.rate)/10) {
			t.Errorf("%s: finding out cost %s", name, waited)
		}
	}
}

func TestProbeWeighsThePatch(t *testing.T) {
	const mbit, mb = 1e6 / 8, 1e6
	for name, c := range map[string]struct {
		rate              float64
		size, left, patch int64
		always, want      bool
	}{
		"a small patch":                 {rate: 50 * mbit, size: 60 * mb, left: 59 * mb, patch: 1 * mb, want: true},
		"a large patch":                 {rate: 50 * mbit, size: 60 * mb, left: 59 * mb, patch: 40 * mb},
		"a large patch, very slow link": {rate: 5 * mbit, size: 60 * mb, left: 59 * mb, patch: 40 * mb, want: true},
		"a large patch, always":         {size: 60 * mb, left: 60 * mb, patch: 40 * mb, always: true, want: true},
		"a layer that is mostly sent":   {rate: 20 * mbit, size: 60 * mb, left: 20 * mb, patch: 10 * mb},
		"an edit to a source layer":     {rate: 20 * mbit, size: 1.1 * mb, left: 1 * mb, patch: 66e3, want: true},
	} {
		p := probe{always: c.always, size: c.size, left: c.left, rate: c.rate, roundTrip: time.Millisecond}
		if got := p.worthSending(c.patch); got != c.want {
			t.Errorf("%s: worth sending is %t", name, got)
		}
	}
}

// sharedStream answers each piece after 80 ms, in which other uploads write to the connection.
type sharedStream struct {
	contentapi.Content_WriteClient
	conn   net.Conn
	others int
	closed bool
}

func (s *sharedStream) Send(r *contentapi.WriteContentRequest) error {
	time.Sleep(80 * time.Millisecond)
	_, err := s.conn.Write(make([]byte, s.others+len(r.Data)))
	return err
}

func (s *sharedStream) Recv() (*contentapi.WriteContentResponse, error) {
	if s.closed {
		return nil, io.EOF
	}
	return &contentapi.WriteContentResponse{}, nil
}

func (s *sharedStream) CloseSend() error {
	s.closed = true
	return nil
}

type discardConn struct{ net.Conn }

func (discardConn) Write(b []byte) (int, error) { return len(b), nil }

func TestProbeCountsOtherUploads(t *testing.T) {
	blob := make([]byte, 5<<20)
	for others, want := range map[int]error{0: errSlowLink, chunkSize: nil} {
		synctest.Test(t, func(t *testing.T) {
			c, size := &client{}, int64(len(blob))
			u := upload{blob: ocispec.Descriptor{Size: size}, meter: &meter{}, probe: &probe{size: size, roundTrip: time.Millisecond}}
			stream := &sharedStream{conn: watched{discardConn{}, c}, others: others}
			if _, err := u.sendTimed(c, stream, bytes.NewReader(blob), "ref", 0); !errors.Is(err, want) {
				t.Errorf("beside %d bytes of other uploads: got %v, want %v", others, err, want)
			}
		})
	}
}
