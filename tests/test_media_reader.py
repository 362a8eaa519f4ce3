"""Decoding without a model: source types, stream selection, integrity and limits."""

import io
import struct
import wave
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from media_fixtures import SAMPLE_RATE, Recording, write_audio_tracks

from lipread import MediaError, UsageError
from lipread.media import stream_decoder
from lipread.media.audio_selection import select_audio
from lipread.media.image import extract_gray_image, extract_rgb_image
from lipread.media.reader import MediaReader, read_audio

FIXTURES = Path(__file__).parent / "fixtures"
DURATION = 4
AUDIO_CODECS = {
    "aac": "aac",
    "aiff": "pcm_s16be",
    "au": "pcm_s16be",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "wav": "pcm_s16le",
}


def create_tone(frequency, amplitude=0.3):
    times = np.arange(DURATION * SAMPLE_RATE) / SAMPLE_RATE
    return (amplitude * np.sin(2 * np.pi * frequency * times)).astype(np.float32)[:, None]


def create_recording(frame_rate=25, size=(64, 48), duration=DURATION):
    """Return a scrolling texture with a tone."""
    noise = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    texture = cv2.resize(noise, size)
    frames = [np.roll(texture, index, 1) for index in range(round(duration * frame_rate))]
    samples = create_tone(440)[: round(duration * SAMPLE_RATE)]
    return Recording(frames, np.arange(len(frames)) / frame_rate, samples)


def encode_audio(suffix, directory):
    path = directory / f"a.{suffix}"
    return create_recording().write(path, video=None, audio=AUDIO_CODECS[suffix]).read_bytes()


def decode_all(source, **options):
    """Return the exhausted reader, and its frames."""
    with MediaReader(source, **options) as reader:
        frames = list(reader.read_frames())
        list(reader.read_audio_chunks())
    return reader, frames


def encode_wav(channel_count, sample_count):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((channel_count, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(b"\1\1" * channel_count * sample_count)
    return buffer.getvalue()


def test_path_bytes_and_file_object_decode_alike(tmp_path):
    path = create_recording().write(tmp_path / "a.mp4")
    content, expected = path.read_bytes(), read_audio(path)
    with path.open("rb") as file:
        for source in (str(path), content, bytearray(content), io.BytesIO(content), file):
            np.testing.assert_array_equal(read_audio(source), expected)
        assert not file.closed
    assert len(decode_all(content)[1]) == 100


@pytest.mark.parametrize("source", [None, 3, ["a.mp4"], np.zeros(3), io.StringIO("a")])
def test_wrong_source_type_is_a_usage_error(source):
    with pytest.raises(UsageError, match="file object"):
        MediaReader(source)


@pytest.mark.parametrize("suffix", AUDIO_CODECS)
def test_padded_audio_is_complete_and_truncated_audio_is_not(suffix, tmp_path):
    content = encode_audio(suffix, tmp_path)
    for padding in (0, 600, 70_000):
        reader, _ = decode_all(content + bytes(padding))
        assert reader.decode_error is None
        assert reader.duration > DURATION - 0.05
    assert "cut off" in decode_all(content[: len(content) // 2 + 1])[0].decode_error


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mp3", "a.flac"])
def test_preallocated_partial_download_is_damaged(name, tmp_path):
    if name[2:] in AUDIO_CODECS:
        content = encode_audio(name[2:], tmp_path)
    else:
        options = {"movflags": "faststart"} if name == "a.mp4" else {}
        content = create_recording().write(tmp_path / name, **options).read_bytes()
    zero_filled = content[: len(content) // 2].ljust(len(content), b"\0")
    assert "damaged" in decode_all(zero_filled)[0].decode_error


def test_concatenated_or_captured_mp3_is_complete(tmp_path):
    content = encode_audio("mp3", tmp_path)
    reader, _ = decode_all(content * 2)
    assert (reader.decode_error, round(reader.duration)) == (None, 2 * DURATION)
    assert decode_all(content[1001:])[0].decode_error is None


def test_wav_size_that_counts_the_header_is_complete():
    content = encode_wav(1, SAMPLE_RATE)
    assert decode_all(content[:-44])[0].decode_error is None
    assert "cut off" in decode_all(content[:-4400])[0].decode_error


def compute_ogg_checksum(page):
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    return checksum


@pytest.mark.parametrize("segment_table", [b"\0", b"\1\0"])
def test_empty_last_ogg_page_is_complete(segment_table, tmp_path):
    def set_flags(page, flags):
        page = page[:5] + bytes([flags]) + page[6:22] + bytes(4) + page[26:]
        return page[:22] + struct.pack("<I", compute_ogg_checksum(page)) + page[26:]

    content = encode_audio("ogg", tmp_path)
    last_page = content[content.rindex(b"OggS") :]
    (sequence_number,) = struct.unpack_from("<I", last_page, 18)
    empty_page = last_page[:18] + struct.pack("<II", sequence_number + 1, 0) + segment_table
    content = content.removesuffix(last_page) + set_flags(last_page, 0) + set_flags(empty_page, 4)
    reader, _ = decode_all(content)
    assert (reader.decode_error, round(reader.duration)) == (None, DURATION)


def remux(input_paths, output_path, transform=lambda packets: packets):
    """Copy all streams of the inputs into one file, without their disposition flags."""
    with av.open(output_path, "w") as output:
        containers, packets = [av.open(path) for path in input_paths], []
        for container in containers:
            streams = {
                stream: output.add_stream_from_template(stream) for stream in container.streams
            }
            for packet in container.demux():
                if packet.size:
                    packet.stream = streams[packet.stream]
                    packets.append(packet)
        output.mux(transform(packets))
        for container in containers:
            container.close()
    return output_path


@pytest.mark.parametrize(("codec", "name"), [("libvpx", "a.webm"), ("libx264", "a.mkv")])
@pytest.mark.parametrize("size", [(64, 48), (800, 400)], ids=["one thread", "frame threads"])
def test_start_before_the_first_keyframe_is_complete(codec, name, size, tmp_path):
    recording = create_recording(size=size, duration=1)
    options = (
        {"g": "10", "deadline": "realtime", "threads": "1"} if codec == "libvpx" else {"g": "10"}
    )
    path = recording.write(tmp_path / name, video=codec, audio=None, codec_options=options)
    late_path = remux([path], tmp_path / f"late-{name}", lambda packets: packets[3:])
    reader, frames = decode_all(late_path)
    assert (reader.decode_error, len(frames)) == (None, 15)


@pytest.mark.parametrize("offset", [0, 12], ids=["first frame", "later frame"])
@pytest.mark.parametrize("size", [(64, 48), (800, 400)], ids=["one thread", "frame threads"])
def test_corrupt_frame_is_damaged_and_decoding_resumes(offset, size, tmp_path):
    recording = create_recording(size=size, duration=1.2)
    path = recording.write(tmp_path / "a.mp4", audio=None, codec_options={"g": "10"})
    with av.open(path) as container:
        position = container.streams[0].index_entries[offset].pos
    content = bytearray(path.read_bytes())
    content[position : position + 8] = b"\x7f" * 8
    reader, frames = decode_all(content)
    assert "damaged" in reader.decode_error
    assert frames[-1].time == pytest.approx(1.16)


def test_frame_threads_give_the_same_frames(tmp_path, monkeypatch):
    recording = create_recording(size=(800, 400), duration=0.6)
    path = recording.write(tmp_path / "a.mp4", codec_options={"bf": "3"})
    outputs = []
    for core_count in (1, 4):
        monkeypatch.setattr(stream_decoder, "count_cores", lambda count=core_count: count)
        outputs.append([(time, image.tobytes()) for time, image in decode_all(path)[1]])
    assert outputs[0] == outputs[1]
    assert len(outputs[0]) == 15


@pytest.mark.parametrize(("frame_rate", "stride"), [(30, 1), (50, 2), (60, 2), (120, 3)])
def test_min_interval_omits_only_unused_frames(frame_rate, stride, tmp_path):
    recording = create_recording(frame_rate, duration=1)
    path = recording.write(tmp_path / "a.mp4", audio=None, codec_options={"bf": "3"})
    all_frames = decode_all(path)[1]
    with MediaReader(path) as reader:
        images = dict(reader.read_frames(min_interval=0.024))
    for time, image in all_frames[::stride]:
        np.testing.assert_array_equal(images[time], image)
    assert (len(images) < len(all_frames)) == (stride > 1)
    assert reader.decode_error is None


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_thumbnail_stream_is_not_the_video(suffix, tmp_path):
    thumbnail = create_recording(size=(128, 96), duration=0.04)
    paths = [
        recording.write(tmp_path / f"{index}.mp4", audio=None)
        for index, recording in enumerate([thumbnail, create_recording()])
    ]
    frames = decode_all(remux(paths, tmp_path / f"both{suffix}"))[1]
    assert (len(frames), frames[0].image.shape) == (100, (48, 64))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "yuv444p12le", "yuyv422"])
def test_every_color_matrix_keeps_the_luma(pixel_format):
    gray = np.full((16, 18, 3), 128, np.uint8)
    for matrix in range(1, 18):
        frame = av.VideoFrame.from_ndarray(gray, "rgb24").reformat(format=pixel_format)
        frame.colorspace = matrix
        for image in (extract_gray_image(frame), extract_rgb_image(frame)):
            assert (image.shape[:2], image.dtype) == ((16, 18), np.uint8)
            np.testing.assert_allclose(image, 128, atol=3)


def test_48_megapixel_photo_is_read_and_a_larger_one_names_the_limit():
    def encode_photo(height, width):
        return cv2.imencode(".jpg", np.zeros((height, width), np.uint8))[1].tobytes()

    assert decode_all(encode_photo(8064, 6048))[1][0].image.shape == (8064, 6048)
    with pytest.raises(MediaError, match="limit of 67 megapixels"):
        decode_all(encode_photo(8400, 8400))


def test_heic_photo_is_read_whole_or_refused_by_name():
    """Both fixtures are a 128x128 gradient, with 64x64 tiles or a 64x64 thumbnail."""
    assert decode_all(FIXTURES / "with-thumbnail.heic")[1][0].image.shape == (128, 128)
    with pytest.raises(MediaError, match="HEIC"):
        decode_all(FIXTURES / "tiled.heic")


@pytest.mark.parametrize("channel_count", [33, 100])
def test_too_many_channels_names_the_limit(channel_count):
    with pytest.raises(MediaError, match=f"{channel_count} channels; the limit is 32"):
        read_audio(encode_wav(channel_count, 100))


def test_duration_limit_applies_to_the_header_and_to_the_content(tmp_path):
    for name in ("a.mp4", "a.mkv"):
        with pytest.raises(MediaError, match="limit of 2 s"):
            MediaReader(create_recording().write(tmp_path / name), max_duration=2)
    with pytest.raises(MediaError, match="limit of 2 s"):  # a live WebM states no duration
        decode_all(create_recording().write(tmp_path / "live.mkv", live="1"), max_duration=2)
    late_path = create_recording().write(tmp_path / "late.mkv", start=500)
    padded = encode_audio("aac", tmp_path) + bytes(200_000)
    for source in (late_path, padded):
        assert round(decode_all(source, max_duration=DURATION)[0].duration) == DURATION


def find_peak_frequency(samples):
    return round(np.abs(np.fft.rfft(samples[:SAMPLE_RATE])).argmax())


def test_audio_track_and_channel_count_from_one(tmp_path):
    tracks = [create_tone(300), np.hstack([create_tone(500), create_tone(700, 0.1)])]
    path = write_audio_tracks(tmp_path / "a.mka", tracks)
    assert find_peak_frequency(read_audio(path)) == 300
    assert find_peak_frequency(read_audio(path, audio_track=2)) == 500
    assert find_peak_frequency(read_audio(path, audio_track=2, audio_channel=2)) == 700
    for name in ("track", "channel"):
        with pytest.raises(MediaError, match=f"audio {name} 3 was requested"):
            read_audio(path, **{f"audio_{name}": 3})
        with pytest.raises(UsageError, match=f"audio_{name} must be an integer >= 1, got 0"):
            read_audio(path, **{f"audio_{name}": 0})


def score_700_hz(chunks):
    samples = np.concatenate([chunk.samples[:, 0] for chunk in chunks])
    return float(find_peak_frequency(samples) == 700)


def test_selection_finds_the_best_signal_within_the_overrides(tmp_path):
    tracks = [create_tone(300), np.hstack([create_tone(500), create_tone(700, 0.01)])]
    path = write_audio_tracks(tmp_path / "a.mka", tracks)
    assert select_audio(path, score_700_hz) == (2, 2)
    assert select_audio(path, score_700_hz, audio_track=1) == (1, None)
    assert select_audio(path, score_700_hz, audio_channel=2) == (2, 2)
    assert select_audio(path, lambda chunks: 0.0) == (None, None)
    assert select_audio(path, lambda chunks: 1.0) == (1, None)


def test_selection_stops_at_the_duration_limit(tmp_path):
    path = write_audio_tracks(tmp_path / "a.mka", [create_tone(300), create_tone(700)])
    assert select_audio(path, score_700_hz) == (2, None)
    assert select_audio(path, score_700_hz, max_duration=2) == (None, None)


@pytest.mark.parametrize("gains", [[1], [1, 1], [1, -0.5], [0, 1], [0, 0]])
def test_selection_scores_nothing_when_there_is_one_signal(gains, tmp_path):
    path = write_audio_tracks(tmp_path / "a.mka", [create_tone(300) * np.float32(gains)])
    assert select_audio(path, lambda chunks: pytest.fail("scored")) == (None, None)
