// Opens each file in real ImageJ, and prints its channels, slices and frames, its voxel size, and
// the CRC-32 of all its planes as big-endian samples. For conformance.py.

import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;
import java.nio.ByteBuffer;
import java.util.zip.CRC32;

public class PlaneSums {
    public static void main(String[] paths) {
        for (String path : paths) {
            ImagePlus image = new Opener().openImage(path);
            if (image == null) {
                continue;
            }
            CRC32 crc = new CRC32();
            for (int plane = 1; plane <= image.getStackSize(); plane++) {
                crc.update(bytes(image.getStack().getPixels(plane)));
            }
            Calibration size = image.getCalibration();
            System.out.println(String.join("\t", "opened", path, "" + crc.getValue(),
                "" + image.getNChannels(), "" + image.getNSlices(), "" + image.getNFrames(),
                "" + size.pixelWidth, "" + size.pixelHeight, "" + size.pixelDepth));
        }
    }

    static byte[] bytes(Object pixels) {
        if (pixels instanceof short[] samples) {
            ByteBuffer buffer = ByteBuffer.allocate(2 * samples.length);
            buffer.asShortBuffer().put(samples);
            return buffer.array();
        }
        if (pixels instanceof float[] samples) {
            ByteBuffer buffer = ByteBuffer.allocate(4 * samples.length);
            buffer.asFloatBuffer().put(samples);
            return buffer.array();
        }
        if (pixels instanceof int[] colours) {
            ByteBuffer buffer = ByteBuffer.allocate(3 * colours.length);
            for (int colour : colours) {
                buffer.put((byte) (colour >> 16)).putShort((short) colour);
            }
            return buffer.array();
        }
        return (byte[]) pixels;
    }
}
