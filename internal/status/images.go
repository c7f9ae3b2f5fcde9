package status

import (
	"context"
	"encoding/json"
	"time"

	"github.com/tarn-store/tarn/client"
	"github.com/tarn-store/tarn/internal/ids"
	"github.com/tarn-store/tarn/internal/image"
	"github.com/tarn-store/tarn/internal/refusal"
)

const methodImages = "status/images"

type imageRequest struct {
	Save bool `json:"save"`
	Roll bool `json:"roll"`
}

// SaveImages has a node, or this one, save an image of each group that it holds.
func (s *Service) SaveImages(ctx context.Context, o client.SaveImageOptions) ([]client.Image, error) {
	return s.imagesAt(ctx, o.Node, imageRequest{Save: true, Roll: o.Roll})
}

// ListImages lists the images of a node, or of this one.
func (s *Service) ListImages(ctx context.Context, node string) ([]client.Image, error) {
	return s.imagesAt(ctx, node, imageRequest{})
}

func (s *Service) imagesAt(ctx context.Context, name string, req imageRequest) (images []client.Image, err error) {
	if name == "" || name == s.cfg.Self.Name {
		return s.images(ctx, req)
	}
	node, ok := s.cfg.Nodes.Named(name)
	if !ok {
		return nil, refusal.New(refusal.NotFound, "there is no node %q: see tarn node list", name)
	}
	encoded, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	if encoded, err = s.cfg.Transport.Call(ctx, node.ID, methodImages, encoded); err != nil {
		return nil, refusal.New(refusal.ServiceUnavailable, "%s: %v", name, err)
	}
	err = json.Unmarshal(encoded, &images)
	return images, err
}

func (s *Service) serveImages(ctx context.Context, _ ids.Node, encoded []byte) ([]byte, error) {
	var req imageRequest
	if err := json.Unmarshal(encoded, &req); err != nil {
		return nil, err
	}
	images, err := s.images(ctx, req)
	if err != nil {
		return nil, err
	}
	return json.Marshal(images)
}

func (s *Service) images(ctx context.Context, req imageRequest) ([]client.Image, error) {
	var images []client.Image
	for _, g := range s.cfg.Host.All() {
		infos := g.Images()
		if req.Save {
			// The image should hold what was acknowledged before, but one is of use
			// even from a replica that is cut off.
			brief, cancel := context.WithTimeout(ctx, askTimeout)
			_ = g.Barrier(brief)
			cancel()
			saved, err := g.SaveImage()
			if err == nil && req.Roll {
				err = g.Roll()
			}
			if err != nil {
				return nil, err
			}
			infos = []image.Info{saved}
		}
		for _, info := range infos {
			im := client.Image{Node: s.cfg.Self.Name, Group: g.Name(), Name: image.Name(info.Txid), Txid: info.Txid}
			if info.Time != 0 {
				im.Time = time.Unix(0, info.Time).UTC()
			}
			images = append(images, im)
		}
	}
	return images, nil
}
