// Runs ImageJ's Median 3D for make_answers.py. Arguments: input, output, and the x, y and z radii.

import ij.IJ;
import ij.ImagePlus;
import ij.plugin.Filters3D;

public class Median3D {
    public static void main(String[] arguments) {
        ImagePlus image = IJ.openImage(arguments[0]);
        image.setStack(Filters3D.filter(image.getStack(), Filters3D.MEDIAN,
            Float.parseFloat(arguments[2]), Float.parseFloat(arguments[3]),
            Float.parseFloat(arguments[4])));
        IJ.saveAsTiff(image, arguments[1]);
    }
}
